#include "analysis/diagnose/process_summary.h"

#include <algorithm>
#include <map>

#include "analysis/diagnose/device/rejected_call.h"
#include "analysis/diagnose/memory/oom_state.h"
#include "analysis/diagnose/ranks/collective_tail.h"
#include "trace/derived/completion.h"
#include "trace/derived/device_stats.h"
#include "trace/derived/stream_order.h"
#include "trace/derived/endings.h"

namespace gpurewind {
namespace {

constexpr int32_t kNotReady = 600;
constexpr size_t kMostLaunchesKept = 1024;  // for each stream
constexpr size_t kMostOpenKept = 256;
constexpr size_t kMostPointsKept = 2048;
constexpr size_t kMostRangesKept = 64;
constexpr Time kTrailInterval = 100'000'000;
constexpr Time kLongTime = 500'000'000;

template <typename Row>
void KeepLast(std::vector<Row>& rows, size_t count) {
  if (rows.size() > count) rows = std::vector<Row>(rows.end() - count, rows.end());
}

void DigestTrail(const Process& process, Digest& digest) {
  for (const Call& call : process.calls) {
    const bool waits =
        call.kind >= CallKind::EventSynchronize && call.kind <= CallKind::DeviceSynchronize;
    if (!waits && !IssuesWork(call)) continue;
    if (!digest.trail.empty() &&
        digest.trail.back().start / kTrailInterval == call.start / kTrailInterval) {
      digest.trail.pop_back();
    }
    digest.trail.push_back(call);
  }
  KeepLast(digest.trail, kMostPointsKept);
}

void DigestCalls(const Process& process, Digest& digest) {
  digest.call_count = std::ssize(process.calls);
  if (process.calls.empty()) return;
  digest.first_call = process.calls.front();
  digest.last_call = process.calls.back();
  digest.last_work = CudaUseOf(process).last_work;
  for (const Call& call : process.calls) {
    if (call.end == kNever && digest.open_calls.size() < kMostOpenKept) {
      digest.open_calls.push_back(call);
    }
    if (call.status == 0 || call.status == kNotReady) continue;
    if (!digest.first_error) digest.first_error = call;
    digest.last_error = call;
    if (IsDeviceFault(call.status) && (!digest.first_fault || call.end < digest.first_fault->end)) {
      digest.first_fault = call;
    }
  }
}

void DigestRanges(const Process& process, Digest& digest) {
  std::vector<Time> lengths;
  for (const Range& range : process.ranges) {
    digest.steps += range.kind == RangeKind::Step ? 1 : 0;
    if (range.kind == RangeKind::Annotation && range.end - range.start > kLongTime) {
      digest.long_ranges.push_back(range);
    }
    if (range.end == kNever) {
      if (digest.open_ranges.size() < kMostOpenKept) digest.open_ranges.push_back(range);
    } else if (range.kind == RangeKind::Step) {
      lengths.push_back(range.end - range.start);
    }
  }
  KeepLast(digest.long_ranges, kMostRangesKept);
  if (lengths.empty()) return;
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, middle);
  digest.typical_step = *middle;
}

void DigestLaunches(const Process& process, const std::vector<Time>& ends, Digest& digest) {
  const Time issued_by = digest.first_fault ? digest.first_fault->end : kNever;
  std::map<Index, UnfinishedStream> streams;
  std::map<std::tuple<Index, StringId, StackId>, size_t> places;
  for (Index index = 0; index < ends.size(); ++index) {
    const Operation& operation = process.operations[index];
    const Time issued = process.IssueTime(operation);
    if (ends[index] != kNever || issued > issued_by) continue;
    UnfinishedStream& stream = streams[operation.stream];
    ++stream.count;
    const StackId stack = operation.call != kNoIndex ? process.calls[operation.call].stack : 0;
    const std::tuple key(operation.stream, operation.name, stack);
    if (const auto place = places.find(key); place != places.end()) {
      ++stream.oldest[place->second].count;
    } else if (stream.oldest.size() < kMostLaunchesKept) {
      places[key] = stream.oldest.size();
      stream.oldest.push_back({issued, operation.name, stack, operation.stream});
    }
  }
  for (auto& [index, stream] : streams) digest.unfinished.push_back(std::move(stream));
}

// A kernel that was stopped at the time limit may have been given an end, like one that finished.
void DoubtStoppedKernels(const Process& process, std::vector<Time>& ends) {
  Time last_start = 0;
  for (const Operation& operation : process.operations) {
    if (operation.timing == Timing::Measured) last_start = std::max(last_start, operation.start);
  }
  for (Index index = 0; index < ends.size(); ++index) {
    const Operation& operation = process.operations[index];
    if (operation.timing == Timing::Measured && operation.end > last_start &&
        operation.end - operation.start > kLongTime) {
      ends[index] = kNever;
    }
  }
}

void DigestMemory(const TraceInfo& trace, const Process& process, Digest& digest) {
  // After a fault nothing can be allocated, so a failure before it was not the end.
  if (!digest.first_fault) digest.out_of_memory = AutopsyOf(process, trace.names);
  digest.has_tensor_requests = ContentsOf(trace, {&process, 1}).tensor_requests;
  digest.survived_memory_failures = SurvivedFailures(process);
  if (const std::optional<Series> awaiting = PinnedMemory(process).awaiting) {
    digest.pinned_awaiting = awaiting->At(kNever);
  }
  for (const Device& device : process.devices) {
    if (device.uuid == 0) continue;
    if (std::optional<Series> taken = DriverMemory(process, device.ordinal).reserved) {
      KeepLast(taken->times, kMostPointsKept);
      KeepLast(taken->values, kMostPointsKept);
      digest.taken_from_driver[device.ordinal] = *std::move(taken);
    }
  }
}

}  // namespace

Digest DigestOf(const TraceInfo& trace, const Process& process) {
  Digest digest;
  DigestCalls(process, digest);
  DigestTrail(process, digest);
  DigestRanges(process, digest);
  std::vector<Time> ends = KnownEnds(process);
  const std::optional<Call>& fault = digest.first_fault;
  if (fault && fault->status == kLaunchTimeout) DoubtStoppedKernels(process, ends);
  DigestLaunches(process, ends, digest);
  DigestMemory(trace, process, digest);
  digest.collectives =
      TailOf(process, trace.names, ends, fault ? std::optional(fault->end) : std::nullopt);
  digest.rejected_call = RejectedCallOf(process);
  return digest;
}

}  // namespace gpurewind
