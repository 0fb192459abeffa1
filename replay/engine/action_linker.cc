#include "replay/engine/action_linker.h"

#include <algorithm>
#include <set>

namespace gpurewind::replay {

ActionLinker::ActionLinker(const Process& process, const Names& names, const StreamOrder& order,
                           HostProgram& program)
    : process_(process),
      names_(names),
      order_(order),
      program_(program),
      threads_(program.threads.size()) {
  for (const Range& range : process.ranges) {
    if (range.kind == RangeKind::Paced) threads_[range.thread].paced.push_back(range);
  }
  std::set<std::pair<int16_t, Index>> launchers;  // devices with their threads
  for (const QueueEntry& work : order.works) {
    if (work.call == kNoIndex) continue;
    launchers.insert({process.streams[work.stream].device, process.calls[work.call].thread});
  }
  for (const auto& [ordinal, thread] : launchers) {
    DeviceState* device = &StateOf(ordinal);
    threads_[thread].devices.push_back(device);
    if (launched_on_.empty() || launched_on_.back() != device) launched_on_.push_back(device);
  }
}

ActionLinker::DeviceState& ActionLinker::StateOf(int16_t device) {
  if (latest_device_.second == nullptr || latest_device_.first != device) {
    latest_device_ = {device, &devices_[device]};
  }
  return *latest_device_.second;
}

void ActionLinker::EnterRanges(Time time) {
  const std::vector<Range>& ranges = process_.ranges;
  for (; next_range_ < ranges.size() && ranges[next_range_].start <= time; ++next_range_) {
    const Range& range = ranges[next_range_];
    const std::string_view name = names_[range.name];
    if (range.kind != RangeKind::Library || !name.starts_with("nccl")) continue;
    ThreadState& thread = threads_[range.thread];
    if (thread.nccl_groups == 0) thread.has_launched_in_nccl = false;
    if (name == "ncclGroupStart") ++thread.nccl_groups;
    if (name == "ncclGroupEnd" && thread.nccl_groups > 0) --thread.nccl_groups;
    thread.in_nccl_until = thread.nccl_groups > 0 ? kNever : range.end;
  }
}

// The time for which a queue limit held the thread back, within [from, to].
Time ActionLinker::PacedTime(const ThreadState& thread, Time from, Time to) {
  Time total = 0;
  for (auto range = std::ranges::upper_bound(thread.paced, from, {}, &Range::end);
       range != thread.paced.end() && range->start < to; ++range) {
    total += std::max<Time>(std::min(range->end, to) - std::max(range->start, from), 0);
  }
  return std::min(total, to - from);
}

void ActionLinker::Add(TimedStep timed) {
  const auto index = static_cast<Index>(program_.action_count++);
  if (index == 0) {
    program_.start = program_.last = timed.start;
    for (ThreadState& thread : threads_) thread.free_from = timed.start;
  }
  ThreadState& thread = threads_[timed.thread];
  HostAction& step = timed.step;
  step.index = index;

  // A live job can be held back before an NCCL call or group, but not between the launches in it.
  EnterRanges(timed.start);
  if (step.work != kNoIndex && timed.start < thread.in_nccl_until) {
    step.may_pace = !std::exchange(thread.has_launched_in_nccl, true);
  }

  for (; !running_.empty() && running_.top().end <= timed.start; running_.pop()) {
    const Mark& ended = running_.top();
    for (DeviceState* device : threads_[ended.thread].devices) device->last_ended = ended;
  }
  // A thread that was quiet while another worked on its device was probably waiting for it.
  Time from = thread.free_from;
  for (const DeviceState* device : thread.devices.empty() ? launched_on_ : thread.devices) {
    if (device->last_ended.step == kNoIndex || device->last_ended.end <= from) continue;
    step.starts_after = device->last_ended.step;
    from = device->last_ended.end;
  }
  from = std::min(from, timed.start);
  step.think =
      std::min(timed.start - from - PacedTime(thread, from, timed.start), HostAction::kLongest);

  const Mark self{timed.end, index, timed.thread};
  Mark before;
  if (step.kind == HostAction::Kind::kMemory) {
    before = std::exchange(StateOf(process_.memory[step.row].device).last_request, self);
  } else if (step.work != kNoIndex) {
    const int16_t device = process_.streams[order_.works[step.work].stream].device;
    before = std::exchange(StateOf(device).last_issue, self);
  }
  if (before.thread != timed.thread) step.issues_after = before.step;

  if (step.kind == HostAction::Kind::kCall && !thread.devices.empty() &&
      process_.calls[step.row].end != kNever) {
    running_.push(self);
  }
  thread.free_from = std::max(thread.free_from, timed.end);
  program_.last = std::max(program_.last, timed.end);
  program_.threads[timed.thread].Append(step);
}

}  // namespace gpurewind::replay
