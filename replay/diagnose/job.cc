#include "replay/diagnose/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "replay/trace/endings.h"
#include "replay/trace/text.h"

namespace gpurewind {

Place Member::At(const Call& call) const {
  return {index, call.end == kNever ? call.start : call.end, call.stream, call.device};
}

std::vector<int32_t> Member::Ranks() const {
  return process.rank ? std::vector{*process.rank} : std::vector<int32_t>();
}

const Member* Job::FirstToFail() const {
  const Member* first = nullptr;
  for (const Member& member : members) {
    if (Failed(member.process) && member.Matters() &&
        (first == nullptr ||
         member.process.end.value_or(kNever) < first->process.end.value_or(kNever))) {
      first = &member;
    }
  }
  return first;
}

const Member* Job::Find(Index session, int32_t pid) const {
  const Member* found = nullptr;
  for (const Member& member : members) {
    if (member.process.session != session || member.process.pid != pid) continue;
    // A process that has called exec has several images, and the last one is given its end.
    if (found == nullptr || (!found->process.end && member.process.end) ||
        (!found->process.end && found->process.start < member.process.start)) {
      found = &member;
    }
  }
  return found;
}

bool Job::Succeeded() const {
  const auto is_job = [](const Member& member) { return member.process.is_job; };
  return std::ranges::any_of(members, is_job) &&
         std::ranges::all_of(members, [&](const Member& member) {
           return !is_job(member) || member.process.exit_code == 0;
         });
}

bool Job::IsStillRunning() const { return trace.facts.contains(kStillRecordingFact); }

std::string Job::Describe(const Member& member, const Call& call) const {
  return fmt::format("{}: {}{}", ProcessLabel(member.process), Printable(trace.names[call.name]),
                     AtSite(trace.names, call.stack));
}

}  // namespace gpurewind
