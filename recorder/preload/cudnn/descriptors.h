// Frameworks make new descriptors for each call, and their addresses are reused. So a query is
// matched to its call by what the descriptors were set to.
#pragma once

#include <optional>

#include "recorder/preload/cudnn/layer.h"

namespace gpurewind::recorder::preload {

// Equal for descriptors with equal settings. `math` replaces a convolution's own.
uint64_t ContentOf(const void* descriptor, std::optional<cudnnMathType_t> math = {});

}  // namespace gpurewind::recorder::preload
