#include "analysis/diagnose/device/fault_signs.h"

#include <algorithm>

#include "analysis/diagnose/device/thresholds.h"
#include "analysis/diagnose/host/error_output.h"
#include "analysis/diagnose/memory/device_users.h"
#include "base/lists/fault_messages.h"
#include "base/lists/host_evidence.h"
#include "trace/derived/endings.h"
#include "trace/derived/stream_order.h"

namespace gpurewind::analysis {
namespace {

std::vector<const Observation*> SeenAs(const Job& job, const Member& member,
                                       std::string_view name) {
  std::vector<const Observation*> found;
  if (member.process.session >= job.trace.sessions.size()) return found;
  for (const Observation& seen : job.trace.sessions[member.process.session].observations) {
    if (job.trace.names[seen.name] == name) found.push_back(&seen);
  }
  return found;
}

std::vector<const Observation*> LinesOf(const Job& job, const Member& member) {
  std::vector<const Observation*> lines = SeenAs(job, member, host::kStderrLine);
  std::erase_if(lines, [&](const Observation* line) { return line->pid != member.process.pid; });
  return lines;
}

bool IsAssertion(std::string_view line) { return HasAnyOf(line, {kAssertionPhrase}); }

std::optional<int32_t> StatusIn(std::string_view line) {
  if (IsAssertion(line) && HasPhrase(line, {"block: ["})) return kDeviceAssertion;
  for (const auto& [phrase, status, is_ambiguous] : kFaultMessages) {
    if (HasAnyOf(line, {phrase}) && (!is_ambiguous || HasAnyOf(line, {kCudaWord}))) return status;
  }
  return std::nullopt;
}

// After a fault no launch or wait succeeds, and no wait can have seen all work finish.
bool CanHaveFaultedBy(const ProcessSummary& summary, Time time) {
  if (!summary.last_work || *summary.last_work > time || summary.trail.empty()) return false;
  const Call& last = summary.trail.back();
  const bool has_waited = !IssuesWork(last) && last.status == 0 && last.end != kNever;
  return !has_waited || (last.end <= time && !summary.unfinished.empty());
}

std::optional<FaultSign> MessageOf(const Job& job, const Member& member) {
  for (const Observation* line : LinesOf(job, member)) {
    const std::optional<int32_t> status = StatusIn(job.trace.names[line->text]);
    if (status && CanHaveFaultedBy(member.summary, line->time)) {
      return FaultSign{&member, line->time, status, line};
    }
  }
  return std::nullopt;
}

// An Xid names a device and no process, so it may be a neighbour's.
std::optional<FaultSign> XidOf(const Job& job, const Member& member) {
  const ProcessInfo& process = member.process;
  if (member.summary.unfinished.empty() || !process.end) return std::nullopt;
  // Clearing up after a kill raises Xids of its own.
  const Time latest = Shifted(*process.end, WasKilledFromOutside(process) ? -kXidDelay : kXidDelay);
  for (const Observation* xid : XidsOf(job, member, 0, latest)) {
    if (ProgramsFault(xid->value).empty() || !CanHaveFaultedBy(member.summary, xid->time)) continue;
    const std::optional<PrintedError> error =
        LastErrorOf(HostEvidence(job, process.session), process.pid.value_or(0),
                    *member.summary.last_work, kNever);
    if (error && error->kind == PrintedError::Kind::kPython && !error->IsAboutDevice()) break;
    return FaultSign{&member, std::min(xid->time, *process.end), std::nullopt, nullptr};
  }
  return std::nullopt;
}

}  // namespace

std::vector<const Observation*> XidsOf(const Job& job, const Member& member, Time from, Time to) {
  std::vector<const Observation*> xids = SeenAs(job, member, host::kXid);
  std::erase_if(xids, [&](const Observation* xid) {
    return xid->time < from || xid->time > to || xid->text == 0 ||
           std::ranges::none_of(member.process.streams, [&](const Stream& stream) {
             return UuidOf(job, member, stream.device) == job.trace.names[xid->text];
           });
  });
  return xids;
}

std::string_view ProgramsFault(int64_t xid) {
  if (xid == 13) return "an exception in a kernel";
  if (xid == 31) return "a page fault on the device";
  return xid == 43 ? "it stopped a program's work after a fault" : "";
}

const Observation* AssertionOf(const Job& job, const Member& member) {
  for (const Observation* line : LinesOf(job, member)) {
    if (IsAssertion(job.trace.names[line->text])) return line;
  }
  return nullptr;
}

std::optional<FaultSign> FirstFaultSign(const Job& job) {
  std::optional<FaultSign> by_message;
  std::optional<FaultSign> by_xid;
  const auto keep_earlier = [](std::optional<FaultSign>& first, std::optional<FaultSign> other) {
    if (other && (!first || other->time < first->time)) first = other;
  };
  // A rank that shares the device is only ended by its launcher, later.
  const Member* first_to_fail = job.FirstToFail();
  for (const Member& member : job.members) {
    if (!Failed(member.process) || member.summary.first_fault || !member.summary.last_work ||
        (job.Succeeded() && job.GotOverFailureOf(member))) {
      continue;
    }
    keep_earlier(by_message, MessageOf(job, member));
    if (&member == first_to_fail) by_xid = XidOf(job, member);
  }
  return by_message ? by_message : by_xid;
}

bool HasSignOfDeviceError(const Job& job, const Member& member) {
  const auto tells_of_error = [&](const Observation* line) {
    const std::string_view text = job.trace.names[line->text];
    return StatusIn(text) || PrintedError{.text = std::string(text)}.IsAboutDevice() ||
           HasPhrase(text, {"the launch timed out"});
  };
  const Time since = member.summary.last_work.value_or(0);
  const Time until = Shifted(member.process.end.value_or(kMaxValue), kXidDelay);
  return !XidsOf(job, member, since, until).empty() ||
         std::ranges::any_of(LinesOf(job, member), [&](const Observation* line) {
           return line->time >= since && tells_of_error(line);
         });
}

}  // namespace gpurewind::analysis
