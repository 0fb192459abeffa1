#include "tests/trace/formats/soundness.h"

#include "trace/derived/series.h"

namespace gpurewind::test {
namespace {

#define REQUIRE(condition) \
  if (!(condition)) return #condition

bool IsAmount(int64_t number) { return number >= 0 && number <= kMaxValue; }
bool IsSize(int64_t bytes) { return bytes == kUnknownSize || IsAmount(bytes); }
bool IsInterval(Time start, Time end) {
  return IsAmount(start) && (end == kNever || (IsAmount(end) && end >= start));
}

template <typename Table>
bool IsInOrNone(Index index, const Table& table) {
  return index == kNoIndex || index < table.size();
}

std::string FindFlawInTimeline(const Names& names, const Process& process) {
  const size_t strings = names.string_count();
  for (const Thread& thread : process.threads) REQUIRE(thread.name < strings);
  for (const Call& call : process.calls) {
    REQUIRE(IsInterval(call.start, call.end));
    REQUIRE(call.name < strings && call.stack < names.stack_count());
    REQUIRE(call.thread < process.threads.size() && IsInOrNone(call.stream, process.streams));
  }
  for (const Operation& operation : process.operations) {
    REQUIRE(IsInterval(operation.start, operation.end) && IsSize(operation.bytes));
    REQUIRE(operation.name < strings && operation.stream < process.streams.size());
    REQUIRE(IsInOrNone(operation.call, process.calls));
  }
  for (const Range& range : process.ranges) {
    REQUIRE(IsInterval(range.start, range.end));
    REQUIRE(range.name < strings && range.stack < names.stack_count());
    REQUIRE(range.thread < process.threads.size());
  }
  for (const Progress& progress : process.progress) {
    REQUIRE(IsAmount(progress.time) && progress.stream < process.streams.size());
  }
  return {};
}

std::string FindFlawInEvents(const Names& names, const Process& process) {
  const size_t strings = names.string_count();
  REQUIRE(process.host < strings && process.command < strings);
  for (const Device& device : process.devices) {
    REQUIRE(device.name < strings && device.uuid < strings && IsSize(device.total_memory));
  }
  for (const MemoryEvent& event : process.memory) {
    REQUIRE(IsAmount(event.time) && IsSize(event.bytes) && IsSize(event.block));
    REQUIRE(IsInOrNone(event.stream, process.streams) && IsInOrNone(event.thread, process.threads));
    REQUIRE(event.stack < names.stack_count());
  }
  for (const Communicator& group : process.communicators) REQUIRE(group.name < strings);
  for (const Collective& collective : process.collectives) {
    REQUIRE(IsAmount(collective.time) && IsSize(collective.count));
    REQUIRE(collective.name < strings && collective.data_type < strings);
    REQUIRE(collective.shapes < strings && collective.stack < names.stack_count());
    REQUIRE(IsInOrNone(collective.communicator, process.communicators));
    REQUIRE(IsInOrNone(collective.stream, process.streams));
    REQUIRE(IsInOrNone(collective.operation, process.operations));
  }
  for (const Gap& gap : process.gaps) REQUIRE(IsAmount(gap.start) && gap.reason < strings);
  return {};
}

}  // namespace

std::string FindFlaw(const Trace& trace) {
  for (const Process& process : trace.processes) {
    for (const auto find : {FindFlawInTimeline, FindFlawInEvents}) {
      if (std::string flaw = find(trace.names, process); !flaw.empty()) return flaw;
    }
    for (const Device& device : process.devices) {
      REQUIRE(QueueDepth(process, device.ordinal).in_flight.Peak() >= 0);
      REQUIRE(DeviceMemory(process, device.ordinal).requested.value_or(Series()).Peak() >= 0);
    }
  }
  REQUIRE(Span(trace).value_or(Interval{0, 0}).length() >= 0);
  return {};
}

}  // namespace gpurewind::test
