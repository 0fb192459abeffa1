#pragma once

#include <string>

#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats {

// A snapshot's allocator_settings, as one would write them in PYTORCH_CUDA_ALLOC_CONF. Defaults
// are left out.
std::string AllocatorSettingsText(Value settings);

}  // namespace gpurewind::inline trace::formats
