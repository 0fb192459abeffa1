#include "replay/sim/tune.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "replay/allocators/options.h"
#include "replay/sim/all_cores.h"
#include "replay/trace/figures.h"
#include "replay/trace/series.h"

namespace gpurewind {
namespace {

// Differences below these do not decide the ranking.
constexpr double kSlowdownStep = 0.02;
constexpr double kHeadroomStep = 0.05;

constexpr int64_t kLargeCard = int64_t{1} << 44;

struct AllocatorChoice {
  std::string spelling;  // empty for the recorded one
  std::string apply;
  std::string side_effect;
  bool is_checked = true;  // against the real allocator
};

const MemorySpace* MainSpace(const Plan& plan) {
  for (const ProcessPlan& process : plan.processes) {
    for (const MemorySpace& space : process.memory.spaces) {
      if (!space.is_host) return &space;
    }
  }
  return nullptr;
}

// The recorded options, with those of `change` put in.
std::string Overriding(std::string_view recorded, std::string_view change) {
  std::vector<std::string> items = SplitOptions(recorded);
  for (const std::string& item : SplitOptions(change)) {
    const std::string key = item.substr(0, item.find(':') + 1);
    std::erase_if(items, [&](const std::string& old) { return old.starts_with(key); });
    items.push_back(item);
  }
  return fmt::to_string(fmt::join(items, ","));
}

std::vector<AllocatorChoice> TorchChoices(std::string_view recorded) {
  static constexpr char kUnsplit[] = "large blocks are never split, so more calls reach cudaMalloc";
  static constexpr char kRounded[] = "requests are rounded up, so tensors take more memory";
  constexpr std::pair<const char*, const char*> kChanges[] = {
      {"expandable_segments:True",
       "sharing CUDA tensors between processes can fail in unprivileged containers"},
      {"max_split_size_mb:512", kUnsplit},
      {"max_split_size_mb:128", kUnsplit},
      {"max_split_size_mb:32", kUnsplit},
      {"roundup_power2_divisions:16", kRounded},
      {"roundup_power2_divisions:4", kRounded},
      {"garbage_collection_threshold:0.6,per_process_memory_fraction:0.99",
       "cached blocks are freed early, each with a wait for the device; needs PyTorch 2.10"},
      {"backend:cudaMallocAsync",
       "PyTorch's memory snapshots and most of its statistics stop working"}};

  std::vector<AllocatorChoice> choices;
  for (const auto& [change, side_effect] : kChanges) {
    const bool changes_backend = std::string_view(change).starts_with("backend");
    const std::string options = changes_backend ? change : Overriding(recorded, change);
    const bool needs_quotes = options.find_first_of("[>") != std::string::npos;
    choices.push_back(
        {"torch:" + options,
         fmt::format("PYTORCH_CUDA_ALLOC_CONF={1}{0}{1}", options, needs_quotes ? "'" : ""),
         side_effect, !changes_backend});
  }
  return choices;
}

bool UsesPrivatePools(const Plan& plan) {
  return std::ranges::any_of(plan.trace->processes, [](const Process& process) {
    return std::ranges::any_of(process.memory, [](const MemoryEvent& event) {
      return event.layer == MemoryLayer::Framework && event.pool != 0;
    });
  });
}

std::vector<AllocatorChoice> AllocatorChoices(const Plan& plan) {
  std::vector<AllocatorChoice> choices(1);
  const MemorySpace* space = MainSpace(plan);
  if (space == nullptr || space->layer != MemoryLayer::Framework) return choices;
  const std::string_view recorded = space->recorded_allocator;
  for (AllocatorChoice& choice :
       TorchChoices(recorded.substr(std::min<size_t>(6, recorded.size())))) {
    // The driver's pool cannot stand in for a private one.
    if (choice.is_checked || !UsesPrivatePools(plan)) choices.push_back(std::move(choice));
  }
  return choices;
}

// Smaller limits are not always safer, so each is tried.
std::vector<QueueLimits> LimitChoices(const Plan& plan) {
  std::vector<QueueLimits> choices{plan.recorded.limits};
  const bool was_paced = plan.recorded.limits.any();
  if (was_paced) choices.emplace_back();
  int64_t deepest = 0;
  int64_t most_awaiting = 0;
  for (const DeviceFigures& figures : FiguresOf(*plan.trace)) {
    deepest = std::max(deepest, figures.peak_in_flight.value_or(0));
    most_awaiting = std::max(most_awaiting, figures.peak_awaiting.value_or(0));
  }
  for (const Process& process : plan.trace->processes) {
    const std::optional<Series> pinned = PinnedMemory(process).awaiting;
    if (pinned) most_awaiting = std::max(most_awaiting, pinned->Peak());
  }
  for (int64_t limit = 512; limit >= 1; limit /= 2) {
    if (limit < deepest || (was_paced && limit > deepest)) choices.push_back({.operations = limit});
  }
  if (deepest > 1) {
    for (const int64_t share : {4, 16}) {
      const auto bytes = static_cast<int64_t>(std::bit_floor<uint64_t>(most_awaiting / share));
      if (bytes >= kMiB) choices.push_back({.bytes = bytes});
    }
    if (ContentsOf(*plan.trace).collectives) choices.push_back({.collectives = 2});
  }
  return choices;
}

// The tightest space decides. Returns its headroom, and that as a share of its capacity.
std::optional<std::pair<int64_t, double>> Headroom(const Run& run) {
  std::optional<std::pair<int64_t, double>> least;
  for (const SpaceTotals& space : run.memory) {
    if (space.totals.headroom == kLargestValue) continue;
    const int64_t left = std::max<int64_t>(space.totals.headroom, 0);
    const double share = static_cast<double>(left) / static_cast<double>(std::max<int64_t>(
                                                         left + space.totals.peak_reserved, 1));
    if (!least || share < least->second) least = {left, share};
  }
  return least;
}

Run RunWithCapacity(const Plan& plan, const WhatIf& failed, int64_t capacity) {
  Settings settings = failed.settings;
  (failed.run.failure()->space->is_host ? settings.host_capacity : settings.capacity) = capacity;
  return Simulate(plan, settings, Keep::kTotals);
}

// Empty if it is not short of memory, or if more would not help.
std::optional<int64_t> PeakOnLargeCard(const Plan& plan, const Candidate& candidate) {
  const WhatIf& what_if = candidate.what_if;
  if (what_if.run.outcome != Outcome::kOutOfMemory || what_if.run.failure() == nullptr ||
      !candidate.is_checked) {
    return std::nullopt;
  }
  const Run ample = RunWithCapacity(plan, what_if, kLargeCard);
  if (ample.outcome != Outcome::kFits) return std::nullopt;
  return what_if.run.failure()->space->is_host ? ample.peak_pinned() : ample.peak_reserved();
}

int64_t MissingBytes(const Plan& plan, const WhatIf& what_if, int64_t peak) {
  const auto fits = [&](int64_t capacity) {
    return RunWithCapacity(plan, what_if, capacity).outcome == Outcome::kFits;
  };
  // A memory fraction makes the card that is needed larger than the peak.
  int64_t enough = peak;
  while (enough < kLargeCard && !fits(enough)) enough += enough / 4 + kMiB;
  const int64_t had = what_if.run.failure()->totals.capacity_at_failure;
  for (int64_t too_little = had; enough - too_little > 2 * kMiB;) {
    const int64_t middle = too_little + (enough - too_little) / 2;
    (fits(middle) ? enough : too_little) = middle;
  }
  return enough - had;
}

// For each allocator, takes the limit that needs least on a large card, and narrows down the
// smallest card that it fits.
std::optional<Shortfall> FindShortfall(const Plan& plan, const std::vector<Candidate>& candidates) {
  std::vector<std::optional<int64_t>> peaks(candidates.size());
  OnAllCores(peaks.size(), [&](size_t i) { peaks[i] = PeakOnLargeCard(plan, candidates[i]); });
  std::map<std::string, size_t> leanest;
  for (size_t index = 0; index < candidates.size(); ++index) {
    if (!peaks[index]) continue;
    size_t& least = leanest.try_emplace(candidates[index].what_if.allocator, index).first->second;
    if (peaks[index] < peaks[least]) least = index;
  }

  std::vector<Shortfall> shortfalls;
  shortfalls.reserve(leanest.size());
  for (const auto& [allocator, index] : leanest) {
    shortfalls.push_back({index, 0, candidates[index].what_if.run.failure()->space->is_host});
  }
  OnAllCores(shortfalls.size(), [&](size_t i) {
    const size_t index = shortfalls[i].candidate;
    shortfalls[i].bytes = MissingBytes(plan, candidates[index].what_if, *peaks[index]);
  });
  std::erase_if(shortfalls, [](const Shortfall& shortfall) { return shortfall.bytes <= 0; });
  if (shortfalls.empty()) return std::nullopt;
  return std::ranges::min(shortfalls, {}, &Shortfall::bytes);
}

Candidate Describe(WhatIf what_if, const AllocatorChoice& allocator, const Plan& plan,
                   const Run& baseline) {
  Candidate candidate{std::move(what_if), allocator.apply, allocator.is_checked};
  const Run& run = candidate.what_if.run;
  if (!allocator.side_effect.empty()) candidate.side_effects.push_back(allocator.side_effect);
  if (const QueueLimits& limits = candidate.what_if.settings.limits;
      limits != plan.recorded.limits) {
    candidate.apply += candidate.apply.empty() ? "gpurewind record" : " gpurewind record";
    if (limits.any()) {
      candidate.apply += ' ' + LimitFlags(limits);
      candidate.side_effects.emplace_back(
          "the host waits for the device, so less queued work covers its slow moments");
    }
  }
  if (run.drained && baseline.drained > 0 && ContentsOf(*plan.trace).calls) {
    candidate.slowdown = static_cast<double>(*run.drained) / static_cast<double>(*baseline.drained);
  }
  if (const auto headroom = Headroom(run)) candidate.headroom = headroom->first;
  return candidate;
}

}  // namespace

std::string LimitFlags(const QueueLimits& limits) {
  std::vector<std::string> flags;
  const auto add = [&](std::string_view flag, int64_t value) {
    if (value > 0) flags.push_back(fmt::format("{} {}", flag, value));
  };
  add("--max-inflight", limits.operations);
  if (limits.bytes > 0 && limits.bytes % kMiB == 0) {
    flags.push_back(fmt::format("--max-inflight-bytes {}MiB", limits.bytes / kMiB));
  } else {
    add("--max-inflight-bytes", limits.bytes);
  }
  add("--max-inflight-collectives", limits.collectives);
  add("--max-inflight-steps", limits.steps);
  add("--sync-every", limits.sync_every);
  return fmt::to_string(fmt::join(flags, " "));
}

Tuning Tune(const Plan& plan, const Settings& base,
            const std::function<void(size_t, size_t)>& on_progress, Search search) {
  const std::vector<AllocatorChoice> allocators =
      search != Search::kLimits ? AllocatorChoices(plan) : std::vector<AllocatorChoice>(1);
  const std::vector<QueueLimits> limits =
      search != Search::kAllocators ? LimitChoices(plan) : std::vector{plan.recorded.limits};
  std::vector<Settings> all;
  std::vector<const AllocatorChoice*> allocator_of;
  for (const AllocatorChoice& choice : allocators) {
    Settings settings = base;
    if (!choice.spelling.empty()) {
      Result<AllocatorModel> model = ParseAllocator(choice.spelling);
      if (!model.ok()) continue;
      settings.allocator = std::move(*model);
      if (ChooseAllocator(*MainSpace(plan), settings)->is_recorded ||
          !CheckAnswerable(plan, settings).ok()) {
        continue;
      }
    }
    for (const QueueLimits& limit : limits) {
      settings.limits = limit;
      all.push_back(settings);
      allocator_of.push_back(&choice);
    }
  }

  Tuning tuning{CheckBaseline(plan)};
  size_t done = 0;
  std::vector<WhatIf> answers = AskWhatIfs(
      plan, all, [&](WhatIf&, size_t) { on_progress(++done, all.size()); }, Keep::kTotals);

  // A run that died early is over soon, so slowdown is counted from the quickest that fits.
  Run reference = tuning.baseline.run;
  if (reference.outcome != Outcome::kFits) {
    std::optional<Time> quickest;
    for (const WhatIf& answer : answers) {
      if (answer.run.outcome != Outcome::kFits || !answer.run.drained) continue;
      quickest = std::min(quickest.value_or(kNever), *answer.run.drained);
    }
    if (quickest) reference.drained = quickest;
  }

  using Rank = std::tuple<bool, bool, bool, bool, int64_t, int64_t, size_t, int64_t, size_t>;
  std::vector<std::pair<Rank, Candidate>> ranked;
  for (size_t index = 0; index < answers.size(); ++index) {
    Candidate candidate =
        Describe(std::move(answers[index]), *allocator_of[index], plan, reference);
    const Run& run = candidate.what_if.run;
    int64_t retries = 0;
    for (const SpaceTotals& space : run.memory) retries += space.totals.retries;
    const Rank rank(
        run.outcome != Outcome::kFits, !candidate.always_fits(), !candidate.apply.empty(),
        !candidate.is_checked,
        std::llround(std::floor(std::max(candidate.slowdown.value_or(1) - 1, 0.0) / kSlowdownStep)),
        -std::llround(std::floor(Headroom(run).value_or(std::pair(0, 0)).second / kHeadroomStep)),
        candidate.side_effects.size(), retries, index);
    ranked.emplace_back(rank, std::move(candidate));
  }
  std::ranges::sort(ranked, {}, &std::pair<Rank, Candidate>::first);
  for (auto& [rank, candidate] : ranked) tuning.candidates.push_back(std::move(candidate));

  const bool any_fits = tuning.candidates.front().what_if.run.outcome == Outcome::kFits;
  // Only a setting that cures something in the replay is advice about a job that failed.
  const bool misses_failure =
      UnmodelledFailure(plan) != nullptr && tuning.candidates.front().apply.empty();
  tuning.has_best = any_fits && tuning.baseline.same_outcome && !misses_failure;
  if (!any_fits && tuning.baseline.same_outcome && search == Search::kAll)
    tuning.shortfall = FindShortfall(plan, tuning.candidates);
  return tuning;
}

}  // namespace gpurewind
