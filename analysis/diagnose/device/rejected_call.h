#pragma once

#include <memory>
#include <optional>

#include "trace/model/trace.h"

namespace gpurewind::analysis {

// A library call with a workspace that was refused, and that the process did not get over.
struct RejectedCall {
  Time time = 0;
  StringId name = 0;
  StackId stack = 0;
  int32_t status = 0;  // the library's own
  std::optional<Time> asked_at;
  std::optional<int64_t> asked;  // the library's last answer before the call
  std::optional<int64_t> supplied;
  std::optional<int64_t> needed;  // its answer just after
  // Given back to the driver between the question and the call.
  int64_t frees = 0;
  int64_t freed = 0;

  bool had_too_little() const {
    return needed && *needed > supplied.value_or(asked.value_or(*needed));
  }
};

// Null if there is none.
std::shared_ptr<const RejectedCall> RejectedCallOf(const Process& process);

}  // namespace gpurewind::analysis
