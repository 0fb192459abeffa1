#include "replay/diagnose/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "replay/diagnose/figures.h"
#include "replay/diagnose/missing_rank.h"
#include "replay/trace/endings.h"
#include "replay/trace/series.h"
#include "replay/trace/text.h"

namespace gpurewind {
namespace {

constexpr int32_t kNotReady = 600;
constexpr int32_t kLaunchTimeout = 702;
constexpr size_t kMostOpenCalls = 8;

std::string Describe(const Trace& trace, const Process& process, const Call& call) {
  const std::string site = CallSite(trace.names, call.stack);
  return fmt::format("{}: {}{}", ProcessLabel(process), Printable(trace.names[call.name]),
                     site.empty() ? "" : " at " + site);
}

template <typename Filter>
std::pair<const Process*, const Call*> FirstCall(const Trace& trace, Filter matches) {
  std::pair<const Process*, const Call*> first;
  for (const Process& process : trace.processes) {
    const auto call = std::ranges::find_if(process.calls, matches);
    if (call != process.calls.end() && (!first.second || call->end < first.second->end)) {
      first = {&process, &*call};
    }
  }
  return first;
}

std::optional<Verdict> DeviceFault(const Trace& trace) {
  const auto [process, call] =
      FirstCall(trace, [](const Call& c) { return IsDeviceFault(c.status); });
  if (call == nullptr) return std::nullopt;
  const bool timed_out = call->status == kLaunchTimeout;
  Verdict verdict{timed_out ? "kernel-timeout" : "device-fault"};
  // A kernel that times out may only have been waiting for another rank.
  if (process->rank && !timed_out) verdict.ranks = {*process->rank};
  verdict.summary = fmt::format("A kernel of {} {}.", ProcessLabel(*process),
                                timed_out ? "ran past the device's time limit" : "faulted");
  verdict.evidence = {
      fmt::format("{} returned {}", Describe(trace, *process, *call), StatusName(call->status)),
      "such errors surface late: the cause is work issued before that call, not the call itself"};
  return verdict;
}

std::optional<Verdict> OutOfMemory(const Trace& trace) {
  for (const Process& process : trace.processes) {
    const MemoryEvent* failure = FatalOutOfMemory(process);
    if (failure == nullptr) continue;
    Verdict verdict;
    const std::string site = CallSite(trace.names, failure->stack);
    const bool is_pinned = failure->layer == MemoryLayer::FrameworkPinned;
    verdict.summary = fmt::format(
        "{} of {} ran out of memory on a request for {}{}.",
        is_pinned ? "The pinned host allocator" : fmt::format("Device {}", failure->device),
        ProcessLabel(process),
        failure->bytes >= 0 ? FormatBytes(failure->bytes) : "an unknown size",
        site.empty() ? "" : " at " + site);
    const MemorySeries memory =
        is_pinned ? PinnedMemory(process) : DeviceMemory(process, failure->device);
    const auto note = [&](const std::optional<Series>& series, std::string_view meaning) {
      if (!series) return;
      verdict.evidence.push_back(
          fmt::format("{} {}", FormatBytes(series->At(failure->time)), meaning));
    };
    if (Failed(process)) {
      verdict.evidence.push_back("it made little or no progress after that, and " +
                                 HowItEnded(process));
    }
    // The frees that unwind the failure may share its time stamp.
    if (!trace.facts.contains(kUntimedFact)) {
      note(memory.requested, "were in use");
      note(memory.awaiting, "had been freed, but were held until queued work finished");
      note(memory.reserved, "were reserved from the driver");
    }
    verdict.advice = {
        "gpurewind tune searches for a queue limit or an allocator setting that fits"};
    return verdict;
  }
  return std::nullopt;
}

Verdict FromEnding(const Trace& trace) {
  Verdict verdict;
  const auto is_job = [](const Process& process) { return process.is_job; };
  const bool all_succeeded = std::ranges::all_of(trace.processes, [](const Process& process) {
    return !process.is_job || process.exit_code == 0;
  });
  const Process* failed = FirstToFail(trace);
  if (all_succeeded && std::ranges::any_of(trace.processes, is_job)) {
    if (failed == nullptr || failed->calls.empty()) {
      return {.kind = "healthy", .summary = "The job finished with exit code 0."};
    }
    verdict.evidence.emplace_back("the job as a whole exited with code 0");
  }
  if (failed == nullptr) {
    const std::string_view outcome = FactOf(trace.facts, kOutcomeFact);
    verdict.summary = outcome.empty() ? "The trace does not say how the job ended."
                                      : fmt::format("This is a replay, whose outcome was: {}.",
                                                    Printable(outcome));
    return verdict;
  }
  verdict.summary =
      fmt::format("The job failed: {} {}.", ProcessLabel(*failed), HowItEnded(*failed));
  if (WasKilledFromOutside(*failed)) {
    verdict.kind = "killed";
    if (failed->rank) verdict.ranks = {*failed->rank};
    verdict.evidence.emplace_back("the trace does not say who sent the signal, or why");
    return verdict;
  }
  const auto error =
      std::find_if(failed->calls.rbegin(), failed->calls.rend(),
                   [](const Call& call) { return call.status != 0 && call.status != kNotReady; });
  if (error != failed->calls.rend()) {
    verdict.evidence.push_back(fmt::format("the last CUDA error was {}, in {}",
                                           StatusName(error->status),
                                           Describe(trace, *failed, *error)));
  } else if (!failed->calls.empty() && LostEvents(trace) == 0) {
    verdict.evidence.emplace_back("none of its CUDA calls failed");
  }
  return verdict;
}

void ListOpenCalls(const Trace& trace, Verdict& verdict) {
  size_t open = 0;
  for (const Process& process : trace.processes) {
    for (const Call& call : process.calls) {
      if (call.end == kNever && ++open <= kMostOpenCalls) {
        verdict.evidence.push_back(Describe(trace, process, call) + " had not returned");
      }
    }
  }
  if (open > kMostOpenCalls) {
    verdict.evidence.push_back(fmt::format("nor had {} more calls", open - kMostOpenCalls));
  }
}

}  // namespace

Verdict Diagnose(const Trace& trace) {
  std::optional<Verdict> verdict = DeviceFault(trace);
  if (!verdict) verdict = MissingRank(trace);
  if (!verdict) {
    verdict = FromEnding(trace);
    if (verdict->kind == "healthy") return *verdict;
    // A job that caught an error and was killed later did not die of the error.
    if (std::optional<Verdict> memory =
            verdict->kind == "unknown" ? OutOfMemory(trace) : std::nullopt) {
      verdict = std::move(memory);
    }
  }
  ListOpenCalls(trace, *verdict);
  return *verdict;
}

std::string HowItEnded(const Process& process) {
  if (process.signal) return "was ended by " + SignalName(*process.signal);
  if (process.exit_code) return fmt::format("exited with code {}", *process.exit_code);
  return process.end ? "ended, with no recorded status" : "has no recorded end";
}

}  // namespace gpurewind
