#include "viewer/model/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

// Keeps events at the very ends clear of the frame.
constexpr double kTimeMargin = 0.015;
constexpr double kRoomAfterFailure = 1.4;
constexpr double kHeadroom = 1.12;
// A limit this many times the peak would flatten the data, so it is left off the scale.
constexpr double kFarthestLimit = 3;

std::set<int16_t> UsedDevices(const Process& process) {
  std::set<int16_t> used;
  for (const Operation& operation : process.operations) used.insert(process.DeviceOf(operation));
  for (const MemoryEvent& event : process.memory) {
    if (event.device != kNoDevice) used.insert(event.device);
  }
  return used;
}

std::string LabelOf(Subject subject) {
  std::string label = ProcessLabel(*subject.process);
  if (subject.device != kNoDevice) label += fmt::format(", GPU {}", subject.device);
  if (!FailedRequests(*subject.process, subject.device).empty()) return label + ": out of memory";
  return Died(*subject.process) ? label + ": " + Ending(*subject.process) : label;
}

std::vector<Choice> ListChoices(const Trace& trace) {
  std::vector<Choice> choices;
  const auto add = [&](const Process& process, int16_t device) {
    choices.push_back({{&process, device}, LabelOf({&process, device})});
  };
  for (const Process& process : trace.processes) {
    const std::set<int16_t> used = UsedDevices(process);
    for (const int16_t device : used) add(process, device);
    if (used.empty() && (!process.calls.empty() || process.rank)) {
      add(process, process.devices.empty() ? kNoDevice : process.devices[0].ordinal);
    }
  }
  if (!choices.empty()) return choices;
  if (trace.processes.empty()) return {{{nullptr, kNoDevice}, ""}};
  const auto job = std::ranges::find(trace.processes, true, &Process::is_job);
  add(job != trace.processes.end() ? *job : trace.processes[0], kNoDevice);
  return choices;
}

// The first to run out of memory and not recover, or else the first to die.
std::optional<size_t> FailedChoice(const std::vector<Choice>& choices) {
  std::map<std::pair<int, Time>, size_t> failures;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto [process, device] = choices[i].subject;
    if (!process || process->exit_code == 0) continue;
    const std::vector<const MemoryEvent*> requests = FailedRequests(*process, device);
    if (!requests.empty()) failures.insert({{0, requests.back()->time}, i});
    if (Died(*process)) failures.insert({{1, process->end.value_or(kNever)}, i});
  }
  return failures.empty() ? std::nullopt : std::optional(failures.begin()->second);
}

std::optional<size_t> MatchingChoice(const std::vector<Choice>& choices, Subject wanted) {
  const auto match = std::ranges::find_if(choices, [&](const Choice& choice) {
    const auto [process, device] = choice.subject;
    return process && wanted.process && device == wanted.device &&
           process->rank == wanted.process->rank &&
           (process->rank || process->pid == wanted.process->pid);
  });
  return match == choices.end() ? std::nullopt : std::optional<size_t>(match - choices.begin());
}

size_t FirstWithOperations(const std::vector<Choice>& choices) {
  const auto busy = std::ranges::find_if(choices, [](const Choice& choice) {
    return choice.subject.process && !choice.subject.process->operations.empty();
  });
  return busy == choices.end() ? 0 : busy - choices.begin();
}

void Show(Column& column, size_t choice) {
  column.chosen = choice;
  column.timeline = BuildTimeline(*column.trace, column.choices[choice].subject);
  column.summary = Summarize(column.timeline);
}

double WithLimit(double peak, std::optional<int64_t> limit) {
  return limit && *limit <= kFarthestLimit * peak ? std::max<double>(peak, *limit) : peak;
}

double MemoryScale(const Timeline& timeline) {
  const MemoryTrack& memory = *timeline.memory;
  double top = 1;
  for (const std::optional<Pyramid>* level : {&memory.live, &memory.held, &memory.reserved}) {
    if (*level) top = std::max<double>(top, (*level)->peak());
  }
  const std::vector<Mark>& failures = timeline.marks.Of(MarkKind::kOutOfMemory);
  if (failures.empty()) return WithLimit(top, memory.capacity);
  top = std::max<double>(top, memory.capacity.value_or(0));
  const double asked = static_cast<double>(memory.top().At(failures.back().start)) +
                       static_cast<double>(failures.back().bytes);
  return std::clamp(asked, top, 2 * top);
}

}  // namespace

void Comparison::Add(std::string name, Trace trace) {
  Column column{std::move(name), std::make_shared<const Trace>(std::move(trace))};
  column.choices = ListChoices(*column.trace);
  std::optional<size_t> choice = FailedChoice(column.choices);
  if (!choice && !columns_.empty()) {
    choice = MatchingChoice(column.choices, columns_[0].timeline.subject);
  }
  Show(column, choice.value_or(FirstWithOperations(column.choices)));
  columns_.push_back(std::move(column));
  Rescale();
  window_ = OpeningWindow();
}

// A job that runs ahead dies long before the work that it queued is done, so beside its replay it
// would be a sliver.
TimeWindow Comparison::OpeningWindow() const {
  double failed_by = 0;
  for (const Column& column : columns_) {
    if (column.summary.tone != Tone::kBad || !column.timeline.timed) continue;
    failed_by = std::max<double>(failed_by, column.timeline.known_until);
  }
  if (failed_by <= 0 || failed_by > longest_ / 2) return whole_;
  return {-kTimeMargin * failed_by, kRoomAfterFailure * failed_by};
}

void Comparison::Choose(size_t column, size_t choice) {
  const Subject wanted = columns_[column].choices[choice].subject;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const auto match = i == column ? choice : MatchingChoice(columns_[i].choices, wanted);
    if (match && *match != columns_[i].chosen) Show(columns_[i], *match);
  }
  Rescale();
}

TimeWindow Comparison::WindowOf(const Column& column) const {
  if (column.timeline.timed) return window_;
  const double stretch = std::max<Time>(column.timeline.extent.end, 1) / longest_;
  return {window_.start * stretch, window_.end * stretch};
}

void Comparison::Rescale() {
  scales_ = {};
  TimeWindow extent{0, 0};
  std::map<uint64_t, int64_t> depths;
  for (const Column& column : columns_) {
    const Timeline& timeline = column.timeline;
    if (timeline.timed) {
      extent.start = std::min<double>(extent.start, timeline.extent.start);
      extent.end = std::max<double>(extent.end, timeline.extent.end);
    }
    if (const std::optional<QueueTrack>& queue = timeline.queue) {
      scales_.queue = std::max(scales_.queue, WithLimit(queue->in_flight.peak(), queue->limit));
      for (const auto& [stream, queued] : queue->streams) {
        depths[stream] = std::max(depths[stream], queued.peak());
      }
    }
    if (timeline.memory) scales_.memory = std::max(scales_.memory, MemoryScale(timeline));
    scales_.lanes = std::max(scales_.lanes, timeline.lanes.size());
    scales_.mark_kinds = std::max(scales_.mark_kinds, timeline.marks.KindsPresent());
  }
  scales_.queue *= kHeadroom;
  scales_.memory = std::min<double>(scales_.memory * kHeadroom, kLargestValue);
  for (const auto& [stream, depth] : depths) scales_.streams.push_back(stream);
  std::ranges::stable_sort(scales_.streams, std::greater(),
                           [&](uint64_t stream) { return depths[stream]; });

  if (extent.end < 1) extent.end = 1e9;
  longest_ = extent.end;
  const bool was_fitted = window_ == whole_;
  whole_ = {extent.TimeAt(-kTimeMargin), extent.TimeAt(1 + kTimeMargin)};
  window_ = was_fitted ? whole_ : window_.Panned(0, whole_);
}

}  // namespace gpurewind
