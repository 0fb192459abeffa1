#include "replay/diagnose/last_words.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "replay/trace/endings.h"
#include "schema/host_evidence.h"

namespace gpurewind {
namespace {

// The supervisor reads a line some time after it was written.
constexpr Time kReadingDelay = 1'000'000'000;

// A launcher raises these about its children.
constexpr std::string_view kRelayed[] = {"childfailederror", "calledprocesserror",
                                         "signalexception", "processexitedexception",
                                         "processraisedexception"};
constexpr std::string_view kOfMemory[] = {
    "memory", " oom",  "resource_exhausted", "alloc",    "cuda error", "cublas",
    "cudnn",  "cufft", "cusolver",           "cusparse", "nccl"};
constexpr std::string_view kOfLibrary[] = {"cudnn", "status", "engine", "workspace"};
constexpr std::string_view kOfPeers[] = {
    "nccl",       "gloo",    "distbackenderror", "distnetworkerror",
    "collective", "timeout", "timed out",        "connection"};

bool Mentions(std::string line, std::span<const std::string_view> words) {
  for (char& letter : line) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return std::ranges::any_of(words,
                             [&](auto word) { return line.find(word) != std::string::npos; });
}

// The lines that end its tracebacks. torch.distributed puts "[rank3]: " before each of its own.
std::vector<std::string> Exceptions(const Job& job, const Member& member, Time since) {
  const Names& names = job.trace.names;
  const std::string own = fmt::format("[rank{}]: ", member.Rank().value_or(-1));
  const bool is_alone = std::ranges::count_if(job.members, [&](const Member& other) {
                          return other.digest.call_count > 0;
                        }) == 1;
  std::vector<std::string> exceptions;
  bool is_in_traceback = false;
  bool is_chained = false;
  for (const Observation& seen : job.trace.sessions[member.process.session].observations) {
    if (seen.time < since || names[seen.name] != host::kStderrLine) continue;
    if (seen.time - kReadingDelay > member.process.end.value_or(kNever)) break;
    std::string_view line = names[seen.text];
    const bool is_own = line.starts_with(own);
    if (line.starts_with("[rank") && !is_own) continue;
    if (is_own) line.remove_prefix(own.size());
    is_chained |= line.starts_with("During handling") || line.starts_with("The above exception");
    if (line.starts_with("Traceback (most recent call last)")) {
      is_in_traceback = true;
    } else if (is_in_traceback && !line.empty() && line[0] != ' ') {
      is_in_traceback = false;
      if (Mentions(std::string(line.substr(0, line.find(':'))), kRelayed)) continue;
      // An earlier traceback of the same process was of an error that it had caught.
      if (!std::exchange(is_chained, false) && (is_own || is_alone)) exceptions.clear();
      exceptions.emplace_back(line);
    }
  }
  return exceptions;
}

}  // namespace

LastWords LastWordsOn(const Job& job, const Member& member, Trouble trouble, Time since) {
  if (member.process.session >= job.trace.sessions.size()) return LastWords::kNone;
  const std::vector<std::string> exceptions = Exceptions(job, member, since);
  if (exceptions.empty()) return LastWords::kNone;
  std::span<const std::string_view> words = kOfPeers;
  if (trouble == Trouble::kMemory) words = kOfMemory;
  if (trouble == Trouble::kLibrary) words = kOfLibrary;
  if (std::ranges::any_of(exceptions, [&](const auto& line) { return Mentions(line, words); })) {
    return LastWords::kName;
  }
  const bool runs_python =
      std::ranges::any_of(member.digest.trail, [](const Call& call) { return call.stack != 0; });
  return runs_python ? LastWords::kNameOther : LastWords::kNone;
}

bool DiedOf(const Job& job, const Member& member, Trouble trouble, Time time) {
  const Process& process = member.process;
  if (job.Succeeded()) {
    // A search for the largest batch may try each size in a process of its own.
    const bool was_tried_again = std::ranges::any_of(job.members, [&](const Member& other) {
      return other.process.exit_code == 0 && other.digest.last_work > time;
    });
    if (!Failed(process) || was_tried_again) return false;
  }
  const LastWords words = LastWordsOn(job, member, trouble, time);
  if (words != LastWords::kNone) return words == LastWords::kName;
  // It may have been handling the error, or may still be.
  const bool is_recording = FactOf(job.trace.facts, kOriginFact) == kRecordedOrigin;
  return !WasKilledFromOutside(process) && (process.end || !is_recording);
}

}  // namespace gpurewind
