#include "replay/what_if/scaling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "replay/sim/simulation.h"
#include "trace/derived/device_stats.h"
#include "trace/derived/endings.h"
#include "trace/derived/series.h"

namespace gpurewind::replay {
namespace {

// A cache that began warm had seen the step before, and settles within this many.
constexpr int kRoundsOfWarmRun = 3;
// Two runs of one job share at least this part of their requests.
constexpr size_t kRequestsForEachExplained = 2;
// A model of the allocator maps each page of a request, so one is cut to what no card has.
constexpr int64_t kMaxScaledRequest = 1024 * kGiB;

Result<BlockHistory> FullestDevice(const SizedTrace& run) {
  const auto refuse = [&](std::string_view why) {
    return Status::Error(fmt::format("{}: {}", run.name, why));
  };
  const Trace& trace = *run.trace;
  if (std::ranges::any_of(trace.processes, FatalOutOfMemory)) {
    return refuse("it ran out of memory, so it lacks its peak; record a smaller size");
  }
  if (LacksEvents(trace)) return refuse("it has lost events");
  const std::vector<DeviceStats> devices = DeviceStatsOf(trace);
  const auto fullest = std::ranges::max_element(devices, {}, &DeviceStats::peak_requested);
  if (fullest == devices.end() || !fullest->peak_requested || fullest->allocations == 0 ||
      !HasFrameworkMemory(trace.processes[fullest->process], fullest->device.ordinal)) {
    return refuse(
        "it holds no requests to PyTorch's allocator; give a recording, or a snapshot with its "
        "history");
  }
  if (fullest->allocations > kMaxScaledRequests) {
    return refuse("it has over a million requests; record only a few steps");
  }
  if (fullest->steps == 0) return refuse("it completed no step, so it lacks its peak");
  return BlockHistory::OfDevice(trace.processes[fullest->process], fullest->device.ordinal);
}

struct Replayed {
  int64_t peak_reserved;
  bool fits;
};

// With rising addresses, and then with falling ones.
std::array<Replayed, 2> Replay(const Trace& trace, std::optional<int64_t> capacity) {
  const Plan plan = MakePlan(trace);
  Settings settings{.capacity = capacity};
  std::array<Replayed, 2> results{};
  for (Replayed& result : results) {
    const Run run = Simulate(plan, settings, Keep::kTotals);
    result = {run.peak_reserved().value(), run.outcome == Outcome::kFits};
    settings.falling_addresses = true;
  }
  return results;
}

}  // namespace

Result<Scaling> Scaling::Between(SizedTrace one, SizedTrace other) {
  if (one.size > other.size) std::swap(one, other);
  Scaling scaling;
  scaling.smaller_size_ = one.size;
  scaling.larger_size_ = other.size;
  scaling.names_ = &other.trace->names;
  ASSIGN_OR_RETURN(const BlockHistory smaller, FullestDevice(one));
  ASSIGN_OR_RETURN(scaling.history_, FullestDevice(other));
  scaling.laws_ = FindSizeLaws({one.size, &smaller, &one.trace->names},
                               {other.size, &scaling.history_, scaling.names_});
  const size_t explained = std::ranges::count_if(
      scaling.laws_, [](const SizeLaw& law) { return law.power.has_value(); });
  if (explained * kRequestsForEachExplained < scaling.laws_.size()) {
    return Status::Error(fmt::format(
        "{} and {} do not look like one job at sizes {} and {}: only {} of {} requests agree",
        one.name, other.name, one.size, other.size, explained, scaling.laws_.size()));
  }
  if (std::ranges::none_of(scaling.laws_, [](const SizeLaw& law) { return law.power > 0; })) {
    return Status::Error(
        fmt::format("no request grows from {} to {} as the size does", one.name, other.name));
  }
  return scaling;
}

bool Scaling::began_warm() const {
  return Has(history_.event(history_.blocks().front().allocated).flags, MemoryFlag::HeldAtStart);
}

int64_t Scaling::BytesAt(size_t block, int64_t size, Guess guess) const {
  const SizeLaw& law = laws_[block];
  const auto bytes =
      static_cast<long double>(RequestOf(history_.event(history_.blocks()[block].allocated)));
  const long double ratio = static_cast<long double>(size) / larger_size_;
  long double scaled = bytes * std::pow(ratio, law.power.value_or(1));
  if (!law.power) {
    const long double on_line = law.smaller_bytes
                                    ? bytes + (bytes - *law.smaller_bytes) * (size - larger_size_) /
                                                  (larger_size_ - smaller_size_)
                                    : scaled;
    scaled = guess == Guess::kLikely  ? on_line
             : guess == Guess::kLeast ? std::min({bytes, scaled, on_line})
                                      : std::max({bytes, scaled, on_line});
  }
  return std::llround(std::clamp<long double>(scaled, 1, kMaxScaledRequest));
}

// A delayed free stays where it was, so no launch is needed.
Trace Scaling::FromColdStart(int64_t size, Guess guess) const {
  const Process& recorded = history_.process();
  const std::span<const BlockLife> blocks = history_.blocks();
  Trace trace;
  Process& process = trace.processes.emplace_back();
  process.facts[kAllocatorSettingsFact] = FactOf(recorded.facts, kAllocatorSettingsFact);
  process.streams = recorded.streams;
  const auto add = [&](size_t block, MemoryAction action) {
    const MemoryEvent& event = history_.event(blocks[block].allocated);
    process.memory.push_back({.time = std::ssize(process.memory) + 1,
                              .address = block + 1,
                              .bytes = BytesAt(block, size, guess),
                              .stream = event.stream,
                              .pool = event.pool,
                              .device = event.device,
                              .layer = MemoryLayer::Framework,
                              .action = action});
  };

  std::vector<size_t> held;
  std::vector<std::tuple<Index, size_t, MemoryAction>> rows;
  for (size_t block = 0; block < blocks.size(); ++block) {
    if (Has(history_.event(blocks[block].allocated).flags, MemoryFlag::HeldAtStart)) {
      held.push_back(block);
    } else {
      rows.emplace_back(blocks[block].allocated, block, MemoryAction::Allocate);
    }
    if (blocks[block].reusable != kNoIndex)
      rows.emplace_back(blocks[block].reusable, block, MemoryAction::Free);
  }
  for (Index row = 0; row < recorded.memory.size(); ++row) {
    if (recorded.memory[row].action == MemoryAction::EmptyCache &&
        recorded.memory[row].layer == MemoryLayer::Framework) {
      rows.emplace_back(row, 0, MemoryAction::EmptyCache);
    }
  }
  std::ranges::sort(rows);
  // The driver hands out falling addresses, so that is the order in which they were made.
  std::ranges::sort(held, std::greater(), [&](size_t block) { return blocks[block].address; });

  for (int round = 0; round < (held.empty() ? 1 : kRoundsOfWarmRun); ++round) {
    for (size_t block = held.size(); round > 0 && block < blocks.size(); ++block) {
      if (blocks[block].reusable == kNoIndex) add(block, MemoryAction::Free);
    }
    for (const size_t block : held) {
      if (round == 0 || blocks[block].reusable != kNoIndex) add(block, MemoryAction::Allocate);
    }
    for (const auto& [row, block, action] : rows) {
      add(block, action);
      if (action == MemoryAction::EmptyCache) process.memory.back().bytes = 0;
    }
  }
  Normalize(trace);
  return trace;
}

Prediction Scaling::At(int64_t size) const {
  Prediction prediction{.size = size, .range = {kMaxValue, 0}};
  const bool has_guesses =
      std::ranges::any_of(laws_, [](const SizeLaw& law) { return !law.power; });
  for (const Guess guess : {Guess::kLeast, Guess::kLikely, Guess::kMost}) {
    if (!has_guesses && guess != Guess::kLikely) continue;
    const auto [rising, falling] = Replay(FromColdStart(size, guess), std::nullopt);
    auto& [least, most] = prediction.range;
    least = std::min({least, rising.peak_reserved, falling.peak_reserved});
    most = std::max({most, rising.peak_reserved, falling.peak_reserved});
    if (guess == Guess::kLikely) prediction.peak_reserved = rising.peak_reserved;
  }

  // A block keeps the role that it had, but the peak may now come at another moment.
  Process resized = history_.process();
  for (size_t block = 0; block < laws_.size(); ++block) {
    resized.memory[history_.blocks()[block].allocated].bytes = BytesAt(block, size, Guess::kLikely);
  }
  const BlockHistory history =
      BlockHistory::OfDevice(resized, history_.event(history_.blocks()[0].allocated).device);
  for (const BlockLife* block : history.BlocksAt(history.peak())) {
    if (!block->IsAwaitingAt(history.peak()))
      prediction.peak_requested += RequestOf(history.event(block->allocated));
  }
  if (const std::vector<MemoryRole> roles = RolesOf(history_, *names_); !roles.empty()) {
    prediction.roles = RolesAt(history, roles, *names_, history.peak());
  }
  return prediction;
}

std::optional<bool> Scaling::Fits(int64_t size, int64_t capacity) const {
  if (AlwaysFits(size, capacity, Guess::kMost)) return true;
  const auto at_best = Replay(FromColdStart(size, Guess::kLeast), capacity);
  return std::ranges::any_of(at_best, &Replayed::fits) ? std::nullopt : std::optional(false);
}

bool Scaling::AlwaysFits(int64_t size, int64_t capacity, Guess guess) const {
  return std::ranges::all_of(Replay(FromColdStart(size, guess), capacity), &Replayed::fits);
}

std::optional<int64_t> Scaling::Largest(int64_t capacity, Guess guess) const {
  const auto fits = [&](int64_t size) { return AlwaysFits(size, capacity, guess); };
  int64_t low = 0;  // fits
  int64_t high = larger_size_;
  for (; high < kMaxScaledSize && fits(high); high *= 2) low = high;
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low > 0 ? std::optional(low) : std::nullopt;
}

}  // namespace gpurewind::replay
