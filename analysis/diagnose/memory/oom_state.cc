#include "analysis/diagnose/memory/oom_state.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "analysis/diagnose/memory/memory_ledger.h"
#include "analysis/diagnose/memory/memory_pool_frees.h"
#include "trace/derived/device_stats.h"
#include "trace/derived/endings.h"

namespace gpurewind {
namespace {

constexpr int32_t kOutOfMemory = 2;
constexpr size_t kMostOwnersKept = 16;

bool IsFrameworks(const MemoryEvent& event) {
  return event.layer == MemoryLayer::Framework || event.layer == MemoryLayer::FrameworkPinned;
}

bool IsFailure(const MemoryEvent& event) { return event.action == MemoryAction::OutOfMemory; }

// A framework that is refused gives back what it can, and then asks again or gives up itself.
bool IsFrameworksAttempt(const Process& process, const MemoryEvent& refusal) {
  const auto* end = process.memory.data() + process.memory.size();
  const auto* next = std::find_if(&refusal, end, [&](const MemoryEvent& event) {
    return event.layer == MemoryLayer::Framework && event.thread == refusal.thread &&
           event.action != MemoryAction::FreeCompleted &&
           event.action != MemoryAction::SegmentFree && event.action != MemoryAction::SegmentUnmap;
  });
  return next != end && (IsFailure(*next) || next->action == MemoryAction::SegmentAllocate ||
                         next->action == MemoryAction::SegmentMap);
}

// FatalFailures looks only at the requests that stand for a device. This finds a refusal of any
// other: a library's beside a framework, or one for pinned or managed memory.
const MemoryEvent* FatalSideFailure(const Process& process) {
  int64_t largest_later = -1;
  for (const MemoryEvent& event : std::views::reverse(process.memory)) {
    if (IsFrameworks(event)) continue;
    if (event.action == MemoryAction::Allocate)
      largest_later = std::max(largest_later, event.bytes);
    if (!IsFailure(event)) continue;
    const bool counts = CountsOnDevice(event, HasFrameworkMemory(process, event.device));
    return !counts && largest_later < event.bytes / 4 && !WorkedOnAfter(process, event.time) &&
                   !IsFrameworksAttempt(process, event)
               ? &event
               : nullptr;
  }
  return nullptr;
}

// Making a context, loading a module and launching a kernel all take memory, of no stated size.
const Call* FatalUnsizedFailure(const Process& process) {
  for (const Call& call : std::views::reverse(process.calls)) {
    if (call.status != kOutOfMemory) continue;
    const bool has_size = std::ranges::any_of(process.memory, [&](const MemoryEvent& event) {
      return IsFailure(event) && event.time >= call.start && event.time <= call.end;
    });
    return has_size || WorkedOnAfter(process, call.start) ? nullptr : &call;
  }
  return nullptr;
}

StringId LibraryCallAround(const Process& process, const MemoryEvent& failure) {
  for (const Range& range : std::views::reverse(process.ranges)) {
    if (range.kind == RangeKind::Library && range.thread == failure.thread &&
        range.start <= failure.time && failure.time <= range.end) {
      return range.name;
    }
  }
  return 0;
}

std::optional<int64_t> LimitInSettings(const Process& process, std::optional<int64_t> total) {
  constexpr std::string_view kKey = "per_process_memory_fraction:";
  const std::string_view settings = FactOf(process.facts, kAllocatorSettingsFact);
  const size_t key = settings.find(kKey);
  if (key == std::string_view::npos || !total) return std::nullopt;
  double fraction = 1;
  std::from_chars(settings.begin() + key + kKey.size(), settings.end(), fraction);
  if (!(fraction >= 0 && fraction < 1)) return std::nullopt;
  return static_cast<int64_t>(fraction * static_cast<double>(*total));
}

void DescribeDevice(const Process& process, MemoryAutopsy& autopsy) {
  const MemoryEvent& failure = autopsy.failure;
  for (const Device& device : process.devices) {
    if (device.ordinal == failure.device && device.total_memory > 0) {
      autopsy.total = std::min(device.total_memory, kLargestBlock);
    }
  }
  if (failure.block >= 0) autopsy.free = std::min(failure.block, kLargestBlock);
  if (autopsy.has_framework && !autopsy.limit) {
    autopsy.limit = LimitInSettings(process, autopsy.total);
  }
  if (autopsy.bypassed_framework) autopsy.limit.reset();

  const std::optional<Series> taken =
      autopsy.has_framework ? DriverMemory(process, failure.device).reserved : std::nullopt;
  if (taken) {
    autopsy.outside =
        std::clamp<int64_t>(taken->At(failure.time) - autopsy.reserved(), 0, kLargestBlock);
  } else if (!autopsy.has_framework || (!process.calls.empty() && autopsy.reserved() == 0)) {
    autopsy.outside = 0;
  }
  // A graph takes the memory that was captured into it when it runs, which is not recorded.
  if (std::ranges::any_of(process.calls, [](const Call& call) {
        return call.kind == CallKind::Allocate && Has(call.flags, CallFlag::Captured);
      })) {
    autopsy.outside.reset();
  }
  for (const MemoryEvent& event : process.memory) {
    if (event.time >= failure.time) break;
    autopsy.uses_managed_memory |= event.layer == MemoryLayer::Managed;
    if (!autopsy.has_framework || event.device != failure.device) continue;
    if (IsFailure(event) && !IsFrameworks(event) && IsFrameworksAttempt(process, event)) {
      ++autopsy.retries;
    }
  }
  // The failing request itself was tried twice.
  if (!autopsy.bypassed_framework) autopsy.retries = std::max<int64_t>(autopsy.retries - 2, 0);
}

}  // namespace

std::shared_ptr<const MemoryAutopsy> AutopsyOf(const Process& process, const Names& names) {
  if (process.exit_code == 0) return nullptr;
  const MemoryEvent* failure = FatalOutOfMemory(process);
  if (failure == nullptr) failure = FatalSideFailure(process);
  const Call* call = failure == nullptr ? FatalUnsizedFailure(process) : nullptr;
  if (failure == nullptr && call == nullptr) return nullptr;

  MemoryAutopsy autopsy;
  if (failure != nullptr) {
    autopsy.failure = *failure;
    autopsy.within = LibraryCallAround(process, *failure);
  } else {
    const bool has_one_device = call->device == kNoDevice && process.devices.size() == 1;
    autopsy.failure = {.time = call->start,
                       .stack = call->stack,
                       .device = has_one_device ? process.devices[0].ordinal : call->device,
                       .action = MemoryAction::OutOfMemory};
    autopsy.within = call->name;
  }
  const MemoryEvent& failed = autopsy.failure;
  autopsy.is_on_host =
      failed.layer == MemoryLayer::FrameworkPinned || failed.layer == MemoryLayer::Pinned;
  autopsy.has_framework =
      IsFrameworks(failed) || (!autopsy.is_on_host && HasFrameworkMemory(process, failed.device));
  autopsy.bypassed_framework = autopsy.has_framework && !IsFrameworks(failed);
  autopsy.has_lost_events = std::ranges::any_of(process.gaps, [&](const Gap& gap) {
    return (gap.kind == GapKind::LostRecords || gap.kind == GapKind::DamagedChunk) &&
           gap.start <= failed.time;
  });

  const bool is_estimated = RestsOnEstimates(process);
  const std::vector<bool> is_unproven = is_estimated && failed.layer == MemoryLayer::Pool
                                            ? FindUnprovenCompletions(process, failed.time)
                                            : std::vector<bool>(process.memory.size());
  MemoryLedger ledger;
  for (const MemoryEvent& event : process.memory) {
    if (&event == failure || (failure == nullptr && event.time > failed.time)) break;
    if (is_unproven[&event - process.memory.data()]) continue;
    if (autopsy.is_on_host
            ? event.layer == failed.layer
            : event.device == failed.device && CountsOnDevice(event, autopsy.has_framework)) {
      ledger.Apply(event);
    }
  }
  ledger.Describe(names, autopsy);
  if (!autopsy.is_on_host) DescribeDevice(process, autopsy);
  MemoryEvent grown = failed;
  if (autopsy.bypassed_framework) grown.layer = MemoryLayer::Framework;
  autopsy.growth = FindGrowth(process, names, ledger.lifetimes(), grown);
  // The outlook is for a job that is granted the request.
  MemoryEvent granted = grown;
  granted.action = MemoryAction::Allocate;
  granted.address = 0;
  granted.block = kUnknownSize;
  ledger.Apply(granted);
  autopsy.outlook = OutlookOf(process, names, ledger.lifetimes());
  autopsy.is_sharded = std::ranges::any_of(process.collectives, [&](const Collective& collective) {
    return names[collective.name] == "reduce_scatter";
  });

  // CUPTI's silence about the last launches shows that they had not run, but only while it is on.
  const bool was_timed = std::ranges::count(process.gaps, GapKind::NoDeviceTimes, &Gap::kind) == 0;
  if (was_timed && !process.calls.empty() && !process.operations.empty()) {
    autopsy.in_flight = 0;
    for (const Device& device : process.devices) {
      if (!autopsy.is_on_host && device.ordinal != failed.device) continue;
      *autopsy.in_flight += QueueDepth(process, device.ordinal).in_flight.At(failed.time);
    }
  }
  for (auto* owners : {&autopsy.live_owners, &autopsy.awaiting_owners, &autopsy.pinning_owners,
                       &autopsy.growth.sites}) {
    owners->resize(std::min(owners->size(), kMostOwnersKept));
  }
  return std::make_shared<MemoryAutopsy>(std::move(autopsy));
}

int64_t SurvivedFailures(const Process& process) {
  const bool has_framework = std::ranges::any_of(process.memory, IsFrameworks);
  const int64_t seen = std::ranges::count_if(process.memory, [&](const MemoryEvent& event) {
    return IsFailure(event) &&
           (!has_framework || IsFrameworks(event) || !IsFrameworksAttempt(process, event));
  });
  return seen == 0 ? 0 : std::max<int64_t>(seen - std::ssize(FatalFailures(process)), 0);
}

}  // namespace gpurewind
