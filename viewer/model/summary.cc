#include "viewer/model/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

std::string Capitalized(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::string Origin(const Timeline& timeline) {
  const std::string_view origin = FactOf(timeline.trace->facts, kOriginFact);
  if (origin.empty()) return "Trace";
  if (origin != kReplayOrigin) return Capitalized(Printable(origin));
  const std::string_view engine = SettingOf(timeline, kEngineFact);
  return engine == "sim" ? "Simulated replay" : engine == "gpu" ? "Replay on the device" : "Replay";
}

std::string OutOfMemoryAt(const Timeline& timeline, const Mark& mark) {
  return timeline.timed ? "out of memory at " + FormatDuration(mark.start) : "out of memory";
}

std::pair<std::string, Tone> ReplayOutcome(const Timeline& timeline, std::string_view outcome) {
  const std::vector<Mark>& failures = timeline.marks.Of(MarkKind::kOutOfMemory);
  if (outcome == "fits") return {"fits through the recorded end", Tone::kGood};
  if (outcome == "oom") {
    return {failures.empty() ? "out of memory on another device"
                             : OutOfMemoryAt(timeline, failures.back()),
            Tone::kBad};
  }
  if (outcome == "deadlock") return {"deadlock", Tone::kBad};
  if (outcome == "fault") return {"device fault", Tone::kBad};
  return {"outcome " + Printable(outcome), Tone::kNeutral};
}

// The process whose ending to tell: the one shown, unless only the job's says anything.
const Process* EndedProcess(const Timeline& timeline) {
  const Process* shown = timeline.subject.process;
  if (shown && Died(*shown)) return shown;
  const bool is_known = shown && shown->exit_code;
  for (const Process& process : timeline.trace->processes) {
    if (process.is_job && (Died(process) || (!is_known && process.exit_code))) return &process;
  }
  return is_known ? shown : nullptr;
}

std::pair<std::string, Tone> Outcome(const Timeline& timeline) {
  const std::string_view replayed = FactOf(timeline.trace->facts, kOutcomeFact);
  if (!replayed.empty()) return ReplayOutcome(timeline, replayed);

  const std::vector<Mark>& failures = timeline.marks.Of(MarkKind::kOutOfMemory);
  const Process* ended = EndedProcess(timeline);
  if (!ended) {
    if (!failures.empty()) return {OutOfMemoryAt(timeline, failures.back()), Tone::kBad};
    return {"the trace does not say how the job ended", Tone::kNeutral};
  }
  const std::string ending = (ended == timeline.subject.process ? "" : "the job ") + Ending(*ended);
  if (failures.empty()) return {ending, Died(*ended) ? Tone::kBad : Tone::kGood};
  if (Died(*ended)) return {OutOfMemoryAt(timeline, failures.back()) + "; " + ending, Tone::kBad};
  return {fmt::format("{} after {} failed allocation{}", ending,
                      FormatCount(static_cast<int64_t>(failures.size())),
                      failures.size() == 1 ? "" : "s"),
          Tone::kNeutral};
}

std::vector<Figure> Settings(const Timeline& timeline) {
  std::vector<Figure> settings;
  const auto add = [&](const char* name, std::string_view value) {
    if (!value.empty()) settings.push_back({name, Printable(value)});
  };
  if (const Device* device = FindDevice(timeline.subject)) {
    add("device", timeline.trace->names[device->name]);
  }
  add("max in flight", SettingOf(timeline, kMaxInflightFact));
  if (const auto bytes = PositiveNumber(SettingOf(timeline, kMaxInflightBytesFact))) {
    add("max bytes in flight", FormatBytes(*bytes));
  }
  add("max collectives in flight", SettingOf(timeline, kMaxInflightCollectivesFact));
  add("max steps in flight", SettingOf(timeline, kMaxInflightStepsFact));
  add("sync every", SettingOf(timeline, kSyncEveryFact));
  add("allocator", SettingOf(timeline, kAllocatorFact));
  if (timeline.memory && timeline.memory->capacity && !SettingOf(timeline, kCapacityFact).empty()) {
    add("capacity", FormatBytes(*timeline.memory->capacity));
  }
  return settings;
}

std::vector<Figure> Peaks(const Timeline& timeline) {
  std::vector<Figure> peaks;
  if (timeline.queue) {
    peaks.push_back({"in flight", FormatCount(timeline.queue->in_flight.peak())});
  }
  if (const std::optional<MemoryTrack>& memory = timeline.memory) {
    if (memory->live) peaks.push_back({"live", FormatBytes(memory->live->peak())});
    if (memory->held) peaks.push_back({"awaiting", FormatBytes(memory->peak_awaiting)});
    if (memory->reserved) peaks.push_back({"reserved", FormatBytes(memory->reserved->peak())});
  }
  if (!peaks.empty()) peaks[0].name.insert(0, peaks.size() == 1 ? "peak " : "peaks: ");
  if (const std::optional<Interval> span = Span(*timeline.trace); span && timeline.timed) {
    peaks.insert(peaks.begin(), {"span", FormatDuration(span->length())});
  }
  return peaks;
}

}  // namespace

Summary Summarize(const Timeline& timeline) {
  auto [outcome, tone] = Outcome(timeline);
  return {Origin(timeline), Capitalized(std::move(outcome)), tone, Settings(timeline),
          Peaks(timeline)};
}

}  // namespace gpurewind
