#include "trace/formats/import/timeline_builder.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/sort_nearly_sorted.h"

namespace gpurewind::inline trace::formats {
namespace {

// The driver takes a pageable upload up to this size into its command buffer, without waiting.
constexpr int64_t kMaxInlineCopy = 64 << 10;

// After "API synchronization behavior" in the CUDA manual.
uint8_t CopyFlags(const Call& call, const Operation& copy, CopyRoute route, bool is_blocking) {
  switch (route) {
    case CopyRoute::kToPageable:
      return Bit(CallFlag::WaitsForItself);
    case CopyRoute::kToPinned:
    case CopyRoute::kFromPinned:
      return is_blocking ? Bit(CallFlag::WaitsForItself) : 0;
    case CopyRoute::kFromPageable: {
      // An asynchronous one only "might" wait, so the recording has to agree.
      const bool waited = copy.bytes > kMaxInlineCopy && copy.start <= call.end;
      return is_blocking || waited ? Bit(CallFlag::DrainsStream) : 0;
    }
    case CopyRoute::kOther:
      break;
  }
  return 0;
}

CallKind LaunchKind(OperationKind kind) {
  switch (kind) {
    case OperationKind::Copy:
      return CallKind::Copy;
    case OperationKind::Memset:
      return CallKind::Memset;
    case OperationKind::Graph:
      return CallKind::GraphLaunch;
    default:
      return CallKind::Kernel;
  }
}

}  // namespace

std::string UntimedWarning(int64_t count) {
  return "the profiler did not time " + std::to_string(count) +
         " of its events; such operations and calls are placed by their order with no length, and "
         "such labels are left out, so queue depths and times are approximate";
}

TimelineBuilder::TimelineBuilder(const Names& names, Process& process)
    : names_(names), process_(process) {
  // Room that is not used costs only addresses, whereas growing touches each page twice.
  constexpr size_t kUsualCalls = 1 << 16;
  calls_.reserve(kUsualCalls);
}

Index TimelineBuilder::ThreadOf(int64_t id) {
  const auto [thread, is_new] = threads_.Insert({static_cast<uint64_t>(id)});
  if (is_new) {
    thread = process_.threads.size();
    process_.threads.push_back({.id = id});
  }
  return thread;
}

Index TimelineBuilder::StreamOf(int16_t device, uint64_t id) {
  const auto [entry, is_new] = streams_.try_emplace({device, id}, process_.streams.size());
  if (is_new) process_.streams.push_back({.id = id, .device = device});
  return entry->second;
}

void TimelineBuilder::AddCall(const Call& call, Correlation correlation) {
  calls_.push_back({call, correlation});
}

Index TimelineBuilder::AddOperation(const Operation& operation, Correlation correlation,
                                    CopyRoute route) {
  process_.operations.push_back(operation);
  launches_.push_back({correlation, route});
  return process_.operations.size() - 1;
}

void TimelineBuilder::Finish(std::optional<Untimed> untimed) {
  if (untimed) PlaceCalls(*untimed);
  FlattenCalls();
  if (untimed) PlaceOperations(*untimed);
  JoinOperations();
  ApplyDetails();
}

ApiMeaning TimelineBuilder::MeaningOf(const Call& call) {
  const auto [meaning, is_new] = meanings_.Insert({call.name});
  if (is_new) meaning = MeaningOfApi(names_[call.name]);
  return meaning;
}

Index TimelineBuilder::CallOf(Correlation correlation) {
  const Index* call = call_of_.Find({static_cast<uint64_t>(correlation)});
  return call != nullptr ? *call : kNoIndex;
}

void TimelineBuilder::PlaceCalls(const Untimed& untimed) {
  std::ranges::stable_sort(calls_, {}, &RecordedCall::correlation);
  std::vector<Time> free_from(process_.threads.size(), untimed.earliest);
  for (auto& [call, correlation] : calls_) {
    if (call.start == untimed.mark) call.start = call.end = free_from[call.thread];
    free_from[call.thread] = std::max(free_from[call.thread], call.end);
  }
}

void TimelineBuilder::PlaceOperations(const Untimed& untimed) {
  std::vector<Operation>& operations = process_.operations;
  const auto issued = [&](Index i) {
    const Index launch = CallOf(launches_[i].correlation);
    if (launch != kNoIndex) return process_.calls[launch].start;
    return operations[i].start == untimed.mark ? untimed.earliest : operations[i].start;
  };
  std::vector<Index> order(operations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](Index i) { return std::pair(issued(i), launches_[i].correlation); });
  std::vector<Time> free_from(process_.streams.size(), untimed.earliest);
  for (const Index i : order) {
    Operation& operation = operations[i];
    if (operation.start == untimed.mark) {
      operation.start = operation.end = std::max(issued(i), free_from[operation.stream]);
      operation.timing = Timing::Estimated;
    }
    free_from[operation.stream] = std::max(free_from[operation.stream], operation.end);
  }
}

void TimelineBuilder::FlattenCalls() {
  // Coarse clocks give ties. Correlation ids rise with each call, and a runtime call shares its
  // id with the driver calls inside it.
  const auto order = [&](const RecordedCall& recorded) {
    return std::tuple(recorded.correlation, MeaningOf(recorded.call).is_driver, -recorded.call.end);
  };
  SortNearlySorted(calls_.begin(), calls_.end(), [&](const RecordedCall& a, const RecordedCall& b) {
    return a.call.start != b.call.start ? a.call.start < b.call.start : order(a) < order(b);
  });

  std::vector<Call>& calls = process_.calls;
  calls.reserve(calls_.size());
  call_of_.Reserve(calls_.size());
  std::vector<Index> latest_by_thread(process_.threads.size(), kNoIndex);
  for (auto& [call, correlation] : calls_) {
    Index& latest = latest_by_thread[call.thread];
    const ApiMeaning meaning = MeaningOf(call);
    const bool overlaps = latest != kNoIndex && call.start < calls[latest].end;
    const bool is_inner =
        meaning.is_driver &&
        ((overlaps && call.end <= calls[latest].end) ||
         (latest != kNoIndex && CallOf(correlation) == latest && call.start <= calls[latest].end));
    if (!is_inner) {
      if (overlaps) calls[latest].end = call.start;
      call.kind = meaning.kind;
      if (meaning.drains_device) call.flags = Bit(CallFlag::DrainsDevice);
      latest = calls.size();
      calls.push_back(call);
    }
    if (correlation <= 0) continue;
    const auto [first, is_new] = call_of_.Insert({static_cast<uint64_t>(correlation)});
    if (is_new) first = latest;
  }
  calls_ = std::vector<RecordedCall>();
}

void TimelineBuilder::JoinOperations() {
  std::vector<Index> first_operation(process_.calls.size(), kNoIndex);
  for (Index i = 0; i < process_.operations.size(); ++i) {
    Operation& operation = process_.operations[i];
    const Index launch = CallOf(launches_[i].correlation);
    if (launch == kNoIndex) continue;
    operation.call = launch;
    Call& call = process_.calls[operation.call];
    const ApiMeaning meaning = MeaningOf(call);

    Index& first = first_operation[operation.call];
    // Some profilers name a graph launch INVALID.
    const bool is_graph = meaning.is_graph_launch || call.kind == CallKind::GraphLaunch ||
                          (first != kNoIndex && (call.kind == CallKind::Kernel ||
                                                 operation.kind == OperationKind::Kernel));
    if (first == kNoIndex || operation.start < process_.operations[first].start) {
      first = i;
      call.stream = operation.stream;
      call.device = process_.DeviceOf(operation);
    }
    call.kind = is_graph ? CallKind::GraphLaunch : LaunchKind(operation.kind);
    call.flags = call.kind == CallKind::Copy
                     ? CopyFlags(call, operation, launches_[i].route, meaning.is_blocking_copy)
                     : 0;
  }
}

void TimelineBuilder::ApplyDetails() {
  for (const CallDetail& detail : details_) {
    const Index found = CallOf(detail.call);
    if (found == kNoIndex) continue;
    Call& call = process_.calls[found];
    const CallKind kind = call.kind;
    const bool has_event = kind == CallKind::EventRecord || kind == CallKind::StreamWaitEvent ||
                           kind == CallKind::EventSynchronize || kind == CallKind::EventQuery;
    const bool has_stream = kind == CallKind::EventRecord || kind == CallKind::StreamWaitEvent ||
                            kind == CallKind::StreamSynchronize || kind == CallKind::StreamQuery;
    if (!has_event && !has_stream && kind != CallKind::DeviceSynchronize) continue;
    if (has_event) call.object = detail.event;
    if (detail.device == kNoDevice) continue;
    call.device = detail.device;
    if (has_stream && detail.stream) call.stream = StreamOf(detail.device, *detail.stream);
  }
}

}  // namespace gpurewind::inline trace::formats
