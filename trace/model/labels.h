// Names a trace's processes, errors, call sites and kernels for people.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// "rank 3", "pid 1234", or "the process".
std::string ProcessLabel(const ProcessInfo& process);

// "CUDA_ERROR_OUT_OF_MEMORY (2)", from a CUresult.
std::string StatusName(int32_t status);

// "train.py:12 in forward", from the innermost frame; empty for the empty stack. Printable.
std::string CallSite(const Names& names, StackId stack);
std::string CallSite(const Names& names, const Frame& frame);
std::string CallSite(std::string_view file, uint32_t line, std::string_view function);

// A kernel's name with C++ mangling undone. Printable.
std::string KernelName(std::string_view name);

}  // namespace gpurewind::inline trace
