#pragma once

#include "trace/formats/native/source_reader.h"

namespace gpurewind::inline trace {

// Gives the process its operations, and derives what a recorder cannot see from inside a call:
// missing device times, when stream-ordered frees completed, and which kernel ran each collective.
Process FinishProcess(SourceContents contents, Names& names);

}  // namespace gpurewind::inline trace
