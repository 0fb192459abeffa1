#include "replay/diagnose/replay_advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

// Some fifty replays of more than this would keep a report waiting for many seconds.
constexpr size_t kMostRowsReplayed = 2'000'000;

bool IsWorthReplaying(const Job& job, const Search search) {
  size_t rows = 0;
  for (const Process& process : job.trace.processes) {
    rows += process.calls.size() + process.memory.size();
  }
  const Contents contents = ContentsOf(job.trace);
  return job.may_replay && rows <= kMostRowsReplayed &&
         (search != Search::kLimits || (contents.calls && contents.operations));
}

std::string Fitting(const Candidate& best, bool is_on_host) {
  const Run& run = best.what_if.run;
  std::string text = best.always_fits() ? "fits" : "fits, though not in every variation,";
  text += " through the recorded end";
  if (const std::optional<int64_t> peak = is_on_host ? run.peak_pinned() : run.peak_reserved()) {
    text += fmt::format(", with {} {} at the peak", FormatBytes(*peak),
                        is_on_host ? "pinned" : "reserved");
  }
  return text;
}

}  // namespace

bool AdviseByReplay(const Job& job, Search search, Verdict& verdict) {
  if (!IsWorthReplaying(job, search)) return false;
  const Plan plan = MakePlan(job.trace);
  if (!CheckAnswerable(plan, plan.recorded).ok()) return false;
  const Tuning tuning = Tune(plan, plan.recorded, [](size_t, size_t) {}, search);
  const Candidate& best = tuning.candidates.front();
  if (!tuning.baseline.same_outcome || tuning.baseline.run.outcome != Outcome::kOutOfMemory) {
    verdict.evidence.push_back(
        Simulated("a replay does not fail at the same request, so no setting was checked"));
    return false;
  }
  if (!tuning.has_best || best.apply.empty()) {
    if (tuning.candidates.size() == 1) return false;
    verdict.evidence.push_back(Simulated(fmt::format(
        "a replay fails at the same request, and none of {} {} fits", tuning.candidates.size() - 1,
        search == Search::kLimits ? "queue limits" : "allocator settings")));
    return false;
  }
  const bool is_on_host = verdict.place.device == kNoDevice;
  verdict.evidence.push_back(
      Simulated("a replay of the recorded settings fails at the same request"));
  verdict.advice.push_back(Simulated(fmt::format("{}{}: {}", Printable(best.apply),
                                                 search == Search::kLimits ? " -- COMMAND" : "",
                                                 Fitting(best, is_on_host))));
  for (const std::string& effect : best.side_effects) {
    verdict.advice.push_back(Inferred("the price: " + effect));
  }
  if (!best.is_checked) {
    verdict.advice.push_back(Inferred("that allocator's model has not been checked against it"));
  }
  verdict.figures.push_back({"apply", ValidUtf8(best.apply)});
  if (const int64_t limit = best.what_if.settings.limits.operations; limit > 0) {
    verdict.figures.push_back({"max_inflight", limit});
  }
  return true;
}

}  // namespace gpurewind
