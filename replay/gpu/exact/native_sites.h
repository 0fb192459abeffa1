#pragma once

#include "trace/model/trace.h"

namespace gpurewind::replay::gpu {

// Gives call sites to the captured calls of programs that are not Python, and to their memory
// events. A program that is no longer here, or has changed, is named with an offset alone.
void NameNativeSites(Trace& trace);

}  // namespace gpurewind::replay::gpu
