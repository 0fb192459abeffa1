#include "cli/record_command.h"

#include "cli/output.h"

namespace gpurewind {

int RunRecord(const RecordArguments& arguments) {
  const Result<std::vector<QueueLimits>> limits = ParseLimits(arguments.limits, {});
  if (!limits.ok()) return Fail(limits.status(), kWrongUsage);
  if (limits->size() > 1)
    return Fail(Status::Error("a live job takes one value for each limit"), kWrongUsage);

  RecordOptions options = static_cast<const RecordOptions&>(arguments);
  options.pacing = {limits->front(), static_cast<Time>(arguments.pace_deadline_seconds * 1e9)};
  return Fail(RecordAndExit(options));
}

}  // namespace gpurewind
