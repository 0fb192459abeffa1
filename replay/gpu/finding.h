#pragma once

#include <map>
#include <string>

#include "trace/model/trace.h"

namespace gpurewind::replay::gpu {

// Where a finding's text wants its work named, if not at the end.
inline constexpr std::string_view kWorkMark = "{work}";

// Something that a replay on the GPU learned, beyond its figures.
struct Finding {
  std::string kind;          // a word for programs, such as "fault" or "hang"
  std::string text;          // a sentence without its full stop
  Index work = kNoIndex;     // what it is about; the result adds its name and call site
  bool is_fault = false;     // makes the run's outcome a fault
  Index process = kNoIndex;  // set by the engine
  std::map<std::string, int64_t> counts;  // the text's figures, for programs
};

}  // namespace gpurewind::replay::gpu
