#pragma once

#include <span>

#include "trace/formats/syntax/input.h"
#include "trace/formats/syntax/text_source.h"

namespace gpurewind::inline trace::formats {

// Adds the process in a PyTorch profiler (Kineto) JSON file to the trace, unless the file is cut
// off before its first event.
Status ReadKineto(const Input& input, Trace& trace);

// The same, several times quicker and in little memory. False, with no process added, if it is no
// such file or ReadKineto has to say what is wrong. `keys` are as for StreamJson.
bool StreamKineto(TextSource& source, std::span<const std::string_view> keys,
                  const std::string& name, Trace& trace);

}  // namespace gpurewind::inline trace::formats
