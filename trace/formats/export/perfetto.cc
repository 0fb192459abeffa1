#include "trace/formats/export/perfetto.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "trace/formats/export/named_series.h"
#include "trace/formats/export/perfetto_writer.h"
#include "trace/model/labels.h"

namespace gpurewind::inline trace {
namespace {

using formats::PerfettoWriter;
using Slice = PerfettoWriter::Slice;
using Track = PerfettoWriter::Track;

// Perfetto's slices must nest, but graph nodes and ranges can overlap in any way. Those that do
// not fit go to further tracks of the same name, which its interface shows as one.
class Lanes {
 public:
  Lanes(PerfettoWriter& writer, Track parent, std::string name)
      : writer_(writer), parent_(parent), name_(std::move(name)) {}

  // In order of start, the longer first.
  void Add(const Slice& slice, bool may_nest) {
    constexpr size_t kMaxLanesSearched = 64;
    auto lane = std::ranges::find_if(lanes_, [&](Lane& candidate) {
      EndUntil(candidate, slice.start);
      return candidate.open_ends.empty() || (may_nest && slice.end <= candidate.open_ends.back());
    });
    if (lane == lanes_.end()) {
      if (lanes_.size() == kMaxLanesSearched) {
        EndUntil(lanes_.back(), kNever);
        lanes_.pop_back();
      }
      lane = lanes_.insert(lanes_.end(), Lane{writer_.AddTrack(parent_, name_)});
    }
    writer_.Begin(lane->track, slice);
    lane->open_ends.push_back(slice.end);
  }

  void Finish() {
    for (Lane& lane : lanes_) EndUntil(lane, kNever);
  }

 private:
  struct Lane {
    Track track;
    std::vector<Time> open_ends;
  };

  // What never ended stays open, and Perfetto shows it so.
  void EndUntil(Lane& lane, Time time) {
    for (auto& ends = lane.open_ends; !ends.empty() && ends.back() <= time; ends.pop_back()) {
      if (ends.back() != kNever) writer_.End(lane.track, ends.back());
    }
  }

  PerfettoWriter& writer_;
  Track parent_;
  std::string name_;
  std::vector<Lane> lanes_;
};

std::string_view CategoryOf(OperationKind kind) {
  switch (kind) {
    case OperationKind::Kernel:
      return "kernel";
    case OperationKind::Copy:
      return "copy";
    case OperationKind::Memset:
      return "memset";
    case OperationKind::HostFunction:
      return "host_function";
    case OperationKind::Graph:
      return "graph";
  }
  return "operation";
}

class Exporter {
 public:
  Exporter(const Trace& trace, std::ostream& out) : names_(trace.names), writer_(out) {}

  void AddProcess(const Process& process) {
    // Ranks on different machines can share a pid, and some formats have none.
    int32_t pid = process.pid.value_or(0);
    while (pid <= 0 || !pids_.insert(pid).second) pid = ++spare_pid_;
    const std::string command = Printable(names_[process.command]);
    track_ =
        writer_.AddProcess(pid, ProcessLabel(process) + (command.empty() ? "" : ": ") + command);

    AddCalls(process);
    AddRanges(process);
    AddOperations(process);
    AddMoments(process);
    for (const Device& device : process.devices) AddCounters(process, device.ordinal);
    first_flow_ += process.calls.size();
  }

 private:
  // Writes each row as a slice, on the lanes of its thread or stream.
  template <typename Row, typename Namer, typename Describer>
  void AddRows(const std::vector<Row>& rows, Index Row::* owner, bool may_nest, Namer name_track,
               Describer describe) {
    std::map<Index, std::vector<Index>> by_owner;
    for (Index i = 0; i < rows.size(); ++i) by_owner[rows[i].*owner].push_back(i);
    for (auto& [index, order] : by_owner) {
      std::ranges::stable_sort(order, {}, [&](Index i) {
        return std::pair(rows[i].start, may_nest ? -rows[i].end : rows[i].end);
      });
      Lanes lanes(writer_, track_, name_track(index));
      for (const Index i : order) {
        Slice slice{rows[i].start, rows[i].end, NameOf(rows[i].name)};
        describe(i, slice);
        lanes.Add(slice, may_nest);
      }
      lanes.Finish();
    }
  }

  std::string ThreadName(const Thread& thread) const {
    return fmt::format("thread {}{}{}", thread.id, thread.name == 0 ? "" : " ",
                       Printable(names_[thread.name]));
  }

  void DescribeSite(StackId stack, Slice& slice) {
    const auto [known, is_new] = sites_.try_emplace(stack);
    if (is_new) {
      known->second = ScopeLabels(names_, stack);
      std::vector<std::string> lines;
      for (const Frame& frame : names_.stack(stack)) lines.push_back(CallSite(names_, frame));
      if (!lines.empty()) known->second.emplace_back("site", CallSite(names_, stack));
      if (lines.size() > 1)
        known->second.emplace_back("stack", fmt::to_string(fmt::join(lines, "\n")));
    }
    slice.details.insert(slice.details.end(), known->second.begin(), known->second.end());
  }

  void AddCalls(const Process& process) {
    std::vector<bool> launches(process.calls.size());
    for (const Operation& operation : process.operations) {
      if (operation.call != kNoIndex) launches[operation.call] = true;
    }
    AddRows(
        process.calls, &Call::thread, /*may_nest=*/false,
        [&](Index thread) { return ThreadName(process.threads[thread]) + ": calls"; },
        [&](Index i, Slice& slice) {
          const Call& call = process.calls[i];
          slice.category = "call";
          if (launches[i]) slice.flow = first_flow_ + i;
          if (call.status != 0) slice.details.emplace_back("status", StatusName(call.status));
          DescribeSite(call.stack, slice);
        });
  }

  void AddRanges(const Process& process) {
    AddRows(
        process.ranges, &Range::thread, /*may_nest=*/true,
        [&](Index thread) { return ThreadName(process.threads[thread]) + ": ranges"; },
        [&](Index i, Slice& slice) {
          slice.category = process.ranges[i].kind == RangeKind::Step ? "step" : "range";
        });
  }

  void AddOperations(const Process& process) {
    const std::vector<Operation>& operations = process.operations;
    std::map<Index, const Collective*> collectives;
    for (const Collective& collective : process.collectives) {
      collectives.try_emplace(collective.operation, &collective);
    }
    AddRows(
        operations, &Operation::stream, /*may_nest=*/false,
        [&](Index index) {
          const Stream& stream = process.streams[index];
          return fmt::format("GPU {} stream {}", stream.device, stream.id);
        },
        [&](Index i, Slice& slice) {
          const Operation& operation = operations[i];
          slice.category = CategoryOf(operation.kind);
          // A graph launch points to its first node.
          if (operation.call != kNoIndex && (i == 0 || operations[i - 1].call != operation.call)) {
            slice.flow = first_flow_ + operation.call;
          }
          if (operation.call != kNoIndex) DescribeSite(process.calls[operation.call].stack, slice);
          if (operation.timing != Timing::Measured) {
            slice.details.emplace_back("timing", schema::EnumNameTiming(operation.timing));
          }
          if (operation.kind != OperationKind::Kernel && operation.bytes != kUnknownSize) {
            slice.details.emplace_back("bytes", std::to_string(operation.bytes));
          }
          if (const auto found = collectives.find(i); found != collectives.end()) {
            Describe(process, *found->second, slice);
          }
        });
  }

  void Describe(const Process& process, const Collective& collective, Slice& slice) {
    const auto add = [&](std::string_view key, StringId text) {
      if (text != 0) slice.details.emplace_back(key, Printable(names_[text]));
    };
    add("collective", collective.name);
    if (collective.communicator != kNoIndex) {
      add("group", process.communicators[collective.communicator].name);
    }
    add("data_type", collective.data_type);
    add("shapes", collective.shapes);
    if (collective.sequence >= 0) {
      slice.details.emplace_back("sequence", std::to_string(collective.sequence));
    }
    if (collective.state != CollectiveState::Unknown) {
      slice.details.emplace_back("state", schema::EnumNameCollectiveState(collective.state));
    }
  }

  // Collectives with no operation, failed allocations, and what the trace does not cover.
  void AddMoments(const Process& process) {
    Lanes collectives(writer_, track_, "collectives");
    for (const Collective& collective : process.collectives) {
      if (collective.operation != kNoIndex) continue;
      Slice slice{collective.time, collective.time, NameOf(collective.name), "collective"};
      Describe(process, collective, slice);
      collectives.Add(slice, /*may_nest=*/false);
    }
    collectives.Finish();

    Lanes failures(writer_, track_, "failed allocations");
    for (const MemoryEvent& event : process.memory) {
      if (event.action != MemoryAction::OutOfMemory) continue;
      Slice slice{event.time, event.time, "out of memory", "failure"};
      slice.details = {{"device", std::to_string(event.device)},
                       {"bytes", std::to_string(event.bytes)},
                       {"site", CallSite(names_, event.stack)}};
      failures.Add(slice, /*may_nest=*/false);
    }
    failures.Finish();

    Lanes gaps(writer_, track_, "not covered");
    const Time first_call = process.calls.empty() ? 0 : process.calls.front().start;
    for (const Gap& gap : process.gaps) {
      // A gap from time 0 would stretch the timeline back to 1970.
      const Time start = std::max(gap.start, first_call);
      Slice slice{start, std::max(start, gap.end), schema::EnumNameGapKind(gap.kind), "gap"};
      slice.details = {{"reason", Printable(names_[gap.reason])}};
      gaps.Add(slice, /*may_nest=*/false);
    }
    gaps.Finish();
  }

  void AddCounters(const Process& process, int16_t device) {
    for (const formats::NamedSeries& named : formats::AllSeries(process, device)) {
      const std::string stream = named.stream ? fmt::format(" stream {}", *named.stream) : "";
      const Track counter = writer_.AddCounter(
          track_, fmt::format("GPU {}{} {}", device, stream, named.name),
          named.is_bytes ? PerfettoWriter::Unit::kBytes : PerfettoWriter::Unit::kCount);
      for (size_t i = 0; i < named.series.times.size(); ++i) {
        writer_.Count(counter, named.series.times[i], named.series.values[i]);
      }
    }
  }

  std::string_view NameOf(StringId name) {
    const auto [entry, is_new] = shown_names_.try_emplace(name);
    if (is_new) entry->second = KernelName(names_[name]);
    return entry->second;
  }

  const Names& names_;
  PerfettoWriter writer_;
  Track track_ = 0;  // of the process being written
  uint64_t first_flow_ = 1;
  std::set<int32_t> pids_;
  int32_t spare_pid_ = 1 << 22;  // above any that Linux gives
  std::unordered_map<StringId, std::string> shown_names_;
  std::unordered_map<StackId, decltype(Slice::details)> sites_;
};

}  // namespace

void WritePerfetto(const Trace& trace, std::ostream& out) {
  Exporter exporter(trace, out);
  for (const Process& process : trace.processes) exporter.AddProcess(process);
}

}  // namespace gpurewind::inline trace
