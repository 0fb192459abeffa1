#include <fmt/format.h>

#include "replay/diagnose/diagnoses.h"
#include "replay/trace/endings.h"
#include "replay/trace/text.h"

namespace gpurewind {

std::optional<Verdict> UnexplainedOutOfMemory(const Job& job) {
  for (const Member& member : job.members) {
    const MemoryEvent* failure = FatalOutOfMemory(member.process);
    if (failure == nullptr || WasKilledFromOutside(member.process)) continue;
    const bool is_pinned = failure->layer == MemoryLayer::FrameworkPinned;
    return Verdict{
        .summary = fmt::format(
            "{} of {} ran out of memory on a request for {}{}.",
            is_pinned ? "The pinned host allocator" : fmt::format("Device {}", failure->device),
            ProcessLabel(member.process),
            failure->bytes >= 0 ? FormatBytes(failure->bytes) : "an unknown size",
            AtSite(job.trace.names, failure->stack)),
        .place = {member.index, failure->time, failure->stream, failure->device},
        .advice = {Inferred(
            "gpurewind tune searches for a queue limit or an allocator setting that fits")}};
  }
  return std::nullopt;
}

}  // namespace gpurewind
