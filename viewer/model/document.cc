#include "viewer/model/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/report/build.h"
#include "trace/derived/endings.h"
#include "trace/model/labels.h"

namespace gpurewind::viewer {
namespace {

std::set<int16_t> UsedDevices(const Process& process) {
  std::set<int16_t> used;
  for (const Operation& operation : process.operations) used.insert(process.DeviceOf(operation));
  for (const MemoryEvent& event : process.memory) {
    if (event.device != kNoDevice) used.insert(event.device);
  }
  return used;
}

std::string ChoiceLabel(Subject subject) {
  std::string label = ProcessLabel(*subject.process);
  if (subject.device != kNoDevice) label += fmt::format(", GPU {}", subject.device);
  const MemoryEvent* failure = FatalOutOfMemory(*subject.process);
  if (failure && failure->device == subject.device) return label + ": out of memory";
  return Failed(*subject.process) ? label + ": " + Ending(*subject.process) : label;
}

std::vector<Choice> ListChoices(const Trace& trace, Index blamed) {
  std::vector<Choice> choices;
  const auto add = [&](const Process& process, int16_t device) {
    choices.push_back({{&process, device}, ChoiceLabel({&process, device})});
  };
  for (const Process& process : trace.processes) {
    const std::set<int16_t> used = UsedDevices(process);
    for (const int16_t device : used) add(process, device);
    const bool is_blamed = blamed != kNoIndex && &process == &trace.processes[blamed];
    if (used.empty() &&
        (!process.calls.empty() || !process.collectives.empty() || process.rank || is_blamed)) {
      add(process, process.devices.empty() ? kNoDevice : process.devices[0].ordinal);
    }
  }
  if (!choices.empty()) return choices;
  if (trace.processes.empty()) return {{{nullptr, kNoDevice}, ""}};
  const auto job = std::ranges::find(trace.processes, true, &Process::is_job);
  add(job != trace.processes.end() ? *job : trace.processes[0], kNoDevice);
  return choices;
}

template <typename Filter>
std::optional<size_t> FirstChoice(const std::vector<Choice>& choices, Filter matches) {
  const auto match = std::ranges::find_if(choices, [&](const Choice& choice) {
    return choice.subject.process && matches(*choice.subject.process, choice.subject.device);
  });
  return match == choices.end() ? std::nullopt : std::optional<size_t>(match - choices.begin());
}

}  // namespace

std::optional<size_t> Document::ChoiceAt(const analysis::Place& place) const {
  if (place.process >= trace.processes.size()) return std::nullopt;
  const auto on = [&](int16_t wanted) {
    return FirstChoice(choices, [&](const Process& process, int16_t device) {
      return &process == &trace.processes[place.process] &&
             (wanted == kNoDevice || device == wanted);
    });
  };
  const std::optional<size_t> exact = on(place.device);
  return exact ? exact : on(kNoDevice);
}

std::optional<size_t> Document::ChoiceLike(Subject other) const {
  return FirstChoice(choices, [&](const Process& process, int16_t device) {
    return other.process && device == other.device && process.rank == other.process->rank &&
           (process.rank || process.pid == other.process->pid);
  });
}

std::optional<size_t> Document::FailedChoice() const {
  const analysis::Verdict& verdict = report.verdict;
  if (const auto placed = ChoiceAt(verdict.place)) return placed;
  const auto accused = FirstChoice(choices, [&](const Process& process, int16_t) {
    return process.rank && process.attempt == verdict.attempt &&
           std::ranges::count(verdict.ranks, *process.rank) > 0;
  });
  if (accused) return accused;
  const Process* first = FirstToFail(trace);
  return FirstChoice(choices, [&](const Process& process, int16_t) { return &process == first; });
}

size_t Document::FirstBusyChoice() const {
  const auto is_busy = [](const Process& process, int16_t) { return !process.operations.empty(); };
  return FirstChoice(choices, is_busy).value_or(0);
}

std::shared_ptr<const Document> MakeDocument(std::string name, std::string path, Trace trace,
                                             Selection selection) {
  const auto document = std::make_shared<Document>(
      Document{std::move(name), std::move(path), std::move(trace), std::move(selection)});
  const Trace& kept = document->trace;
  const MatchedCollectives matched_collectives = MatchedCollectivesOf(kept);
  document->clock = ClockOf(kept, matched_collectives.clock_offsets);
  document->report = analysis::BuildReport(kept, {.advice = analysis::CheckAdvice::kNo});
  document->ranks =
      BuildRanks(kept, document->clock, matched_collectives, document->report.verdict);
  document->choices = ListChoices(kept, document->report.verdict.place.process);
  return document;
}

std::shared_ptr<const Timeline> ShareTimeline(std::shared_ptr<const void> owner,
                                              Timeline timeline) {
  const auto both = std::make_shared<std::pair<std::shared_ptr<const void>, Timeline>>(
      std::move(owner), std::move(timeline));
  return {both, &both->second};
}

}  // namespace gpurewind::viewer
