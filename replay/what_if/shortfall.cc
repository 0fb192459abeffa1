#include "replay/what_if/shortfall.h"

#include <algorithm>
#include <map>

#include "base/all_cores.h"

namespace gpurewind::replay {
namespace {

constexpr int64_t kLargeCard = int64_t{1} << 44;

Settings WithCapacity(const WhatIf& failed, int64_t capacity) {
  Settings settings = failed.settings;
  (failed.run.failure()->space->is_host ? settings.host_capacity : settings.capacity) = capacity;
  return settings;
}

// Empty if it is not short of memory, or if more would not help.
std::optional<int64_t> PeakOnLargeCard(const Plan& plan, const Candidate& candidate) {
  const WhatIf& what_if = candidate.what_if;
  if (what_if.run.outcome != Outcome::kOutOfMemory || what_if.run.failure() == nullptr) {
    return std::nullopt;
  }
  const Run ample = Simulate(plan, WithCapacity(what_if, kLargeCard), Keep::kTotals);
  if (ample.outcome != Outcome::kFits) return std::nullopt;
  return what_if.run.failure()->space->is_host ? ample.peak_pinned() : ample.peak_reserved();
}

int64_t MissingBytes(const Plan& plan, const WhatIf& what_if, int64_t peak) {
  const auto fits = [&](int64_t capacity) {
    return AskWhatIf(plan, WithCapacity(what_if, capacity), Keep::kTotals).always_fits();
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

}  // namespace

// For each allocator, takes the limit that needs least on a large card, and narrows down the
// smallest card that it fits.
std::optional<Shortfall> FindShortfall(const Plan& plan, std::span<const Candidate> candidates) {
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

}  // namespace gpurewind::replay
