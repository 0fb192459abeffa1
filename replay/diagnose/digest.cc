#include "replay/diagnose/digest.h"

#include <algorithm>
#include <map>

#include "replay/diagnose/completion.h"
#include "replay/diagnose/figures.h"
#include "replay/trace/stream_order.h"

namespace gpurewind {
namespace {

constexpr int32_t kNotReady = 600;
constexpr size_t kMostLaunchesKept = 256;  // for each stream
constexpr size_t kMostOpenKept = 256;

void DigestCalls(const Process& process, Digest& digest) {
  digest.call_count = std::ssize(process.calls);
  if (process.calls.empty()) return;
  digest.first_call = process.calls.front();
  digest.last_call = process.calls.back();
  for (const Call& call : process.calls) {
    if (call.end == kNever && digest.open_calls.size() < kMostOpenKept) {
      digest.open_calls.push_back(call);
    }
    if (IssuesWork(call) || (call.kind == CallKind::Allocate && call.status == 0)) {
      digest.last_work = call.start;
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
    if (range.end == kNever) {
      if (digest.open_ranges.size() < kMostOpenKept) digest.open_ranges.push_back(range);
    } else if (range.kind == RangeKind::Step) {
      lengths.push_back(range.end - range.start);
    }
  }
  if (lengths.empty()) return;
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, middle);
  digest.typical_step = *middle;
}

void DigestLaunches(const Process& process, const std::vector<Time>& ends, Digest& digest) {
  const Time issued_by = digest.first_fault ? digest.first_fault->end : kNever;
  std::map<Index, UnfinishedStream> streams;
  for (Index index = 0; index < ends.size(); ++index) {
    const Operation& operation = process.operations[index];
    const Time issued = process.IssueTime(operation);
    if (ends[index] != kNever || issued > issued_by) continue;
    UnfinishedStream& stream = streams[operation.stream];
    ++stream.count;
    if (stream.oldest.size() == kMostLaunchesKept) continue;
    stream.oldest.push_back(
        {.issued = issued,
         .name = operation.name,
         .stack = operation.call != kNoIndex ? process.calls[operation.call].stack : 0,
         .stream = operation.stream});
  }
  for (auto& [index, stream] : streams) digest.unfinished.push_back(std::move(stream));
}

}  // namespace

Digest DigestOf(const Trace& /*trace*/, const Process& process) {
  Digest digest;
  DigestCalls(process, digest);
  DigestRanges(process, digest);
  DigestLaunches(process, KnownEnds(process), digest);
  return digest;
}

}  // namespace gpurewind
