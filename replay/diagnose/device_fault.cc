#include <fmt/format.h>

#include <algorithm>

#include "replay/diagnose/device_tenants.h"
#include "replay/diagnose/diagnoses.h"
#include "replay/diagnose/faults.h"
#include "replay/trace/figures.h"
#include "replay/trace/text.h"
#include "schema/host_evidence.h"

namespace gpurewind {
namespace {

constexpr char kKind[] = "device-fault";
constexpr Time kXidWindow = 10'000'000'000;

// The Xids that no program causes, and that take the device from all its users.
constexpr std::pair<int64_t, std::string_view> kHardwareXids[] = {
    {48, "an uncorrectable memory error"},
    {79, "it fell off the bus"},
    {95, "an uncontained memory error"},
    {119, "its firmware stopped answering"},
    {120, "its firmware failed"}};

std::string_view HardwareFault(int64_t xid) {
  const auto* known =
      std::ranges::find(kHardwareXids, xid, &std::pair<int64_t, std::string_view>::first);
  return known != std::end(kHardwareXids) ? known->second : "";
}

std::string_view WhatItDid(int32_t status) {
  switch (status) {
    case kIllegalAddress:
      return "used an address that it may not";
    case kDeviceAssertion:
      return "failed an assertion, most often on an index or a label out of range";
    case 715:
      return "met an illegal instruction";
    case 716:
      return "used a misaligned address";
    default:
      return "failed on the device";
  }
}

// On the devices that the member used, around that time.
std::vector<const Observation*> XidsNear(const Job& job, const Member& member, Time time) {
  std::vector<const Observation*> xids;
  if (member.process.session >= job.trace.sessions.size()) return xids;
  const Names& names = job.trace.names;
  for (const Observation& seen : job.trace.sessions[member.process.session].observations) {
    if (names[seen.name] == host::kXid && std::abs(seen.time - time) <= kXidWindow &&
        std::ranges::any_of(member.process.streams, [&](const Stream& stream) {
          return seen.text != 0 && UuidOf(job, member, stream.device) == names[seen.text];
        })) {
      xids.push_back(&seen);
    }
  }
  return xids;
}

// Adds them to the evidence, and returns whether the hardware is at fault.
bool NoteXids(const Job& job, const Member& member, Time time, Verdict& verdict) {
  std::set<int64_t> noted;
  bool is_hardware = false;
  for (const Observation* xid : XidsNear(job, member, time)) {
    if (!noted.insert(xid->value).second) continue;
    const std::string_view fault = HardwareFault(xid->value);
    is_hardware |= !fault.empty();
    verdict.evidence.push_back(Observed(
        fmt::format("the driver raised Xid {} on {}{}{}", xid->value,
                    Printable(job.trace.names[xid->text]), fault.empty() ? "" : ": ", fault),
        member.At(xid->time)));
  }
  return is_hardware;
}

void BlameHardware(Verdict& verdict) {
  verdict.cause = Inferred("the device itself failed", verdict.place);
  verdict.advice.push_back(Inferred("run on another device, and have this one checked"));
}

// A device that is lost gives errors of any kind, or none.
std::optional<Verdict> LostDevice(const Job& job) {
  const Member* failed = job.FirstToFail();
  if (failed == nullptr || !failed->process.end) return std::nullopt;
  Verdict verdict{.kind = kKind,
                  .ranks = failed->Ranks(),
                  .summary = fmt::format("A device of {} failed, and it {}.", failed->Label(),
                                         HowItEnded(failed->process)),
                  .place = failed->At(failed->process.end)};
  if (!NoteXids(job, *failed, *failed->process.end, verdict)) return std::nullopt;
  BlameHardware(verdict);
  return verdict;
}

}  // namespace

std::optional<Verdict> DeviceFault(const Job& job) {
  const Member* first = FirstToFault(job);
  if (first == nullptr) return LostDevice(job);
  const Call& call = *first->digest.first_fault;
  if (call.status == kLaunchTimeout) return std::nullopt;
  const Names& names = job.trace.names;
  Verdict verdict{
      .kind = kKind,
      .ranks = first->Ranks(),
      .summary = fmt::format("A kernel of {} faulted. It was noticed in {}{}.", first->Label(),
                             Printable(names[call.name]), AtSite(names, call.stack)),
      .place = first->At(call)};
  verdict.evidence = {Observed(fmt::format("the first error was {}, which every later call repeats",
                                           StatusName(call.status)),
                               verdict.place)};
  verdict.figures = {{"status", int64_t{call.status}}};
  if (job.Succeeded()) verdict.evidence.push_back(Observed("the job still exited with code 0"));
  if (NoteXids(job, *first, call.end, verdict) || IsHardwareFault(call.status)) {
    BlameHardware(verdict);
    return verdict;
  }
  const std::vector<UnfinishedStream>& unfinished = first->digest.unfinished;
  std::string suspect = "one of the launches that had not finished";
  if (unfinished.empty()) suspect = "earlier work";
  if (unfinished.size() == 1 && unfinished[0].count == 1 && LostEvents(job.trace) == 0) {
    const Launch& launch = unfinished[0].oldest[0];
    suspect = ShortKernelName(names[launch.name]) + AtSite(names, launch.stack);
  }
  verdict.cause = Inferred(fmt::format("{} {}", suspect, WhatItDid(call.status)), verdict.place);
  ListSuspects(job, *first, verdict);
  verdict.against.push_back(
      Inferred("the call that noticed: such errors surface late, in whatever call comes next"));
  verdict.advice.push_back(
      Inferred("CUDA_LAUNCH_BLOCKING=1 makes the launch that faults return the error itself"));
  if (call.status != kDeviceAssertion) {
    verdict.advice.push_back(Inferred("compute-sanitizer finds the access within that kernel"));
  }
  return verdict;
}

}  // namespace gpurewind
