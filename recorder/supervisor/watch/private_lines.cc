#include "recorder/supervisor/watch/private_lines.h"

#include "base/lists/error_phrases.h"

namespace gpurewind::recorder {
namespace {

// Of a process's last lines, how many may hold its complaint.
constexpr size_t kLastLines = 3;
// The lines of one exception's message are written together.
constexpr Time kMaxMessage = 10'000'000;

bool StartsWithAny(std::string_view line, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return line.starts_with(start); });
}

bool BeginsTraceback(std::string_view line) {
  return line.find("Traceback (most recent call last)") != std::string_view::npos;
}

// Python says this of the traceback that follows.
bool IntroducesTraceback(std::string_view line) {
  return StartsWithAny(line, {"Exception in thread", "Exception ignored", "During handling",
                              "The above exception", "-- Process"});
}

bool BeginsCrash(std::string_view line) {
  return StartsWithAny(line, {"terminate called", "Fatal Python error"}) ||
         !FindPhrase(line, kWatchdogPhrase).empty();
}

bool ContinuesCrash(std::string_view line) {
  return StartsWithAny(line, {"  what():", "Current thread 0x", "Thread 0x", "  File \""});
}

// `set -x` shows commands, which say nothing of how they ended.
bool IsComplaint(const StderrLine& line) {
  return !line.text.starts_with('+') && ReadsLikeComplaint(line.text);
}

// Which lines are part of a traceback or a crash.
std::vector<bool> FindFailures(const std::deque<StderrLine>& lines) {
  std::vector<bool> found(lines.size());
  bool is_in_traceback = false;
  bool has_crashed = false;
  Time message_until = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view text = WithoutPrefix(lines[i].text);
    if (BeginsTraceback(text)) {
      found[i] = is_in_traceback = true;
      if (i > 0 && IntroducesTraceback(WithoutPrefix(lines[i - 1].text))) found[i - 1] = true;
    } else if (is_in_traceback) {
      found[i] = true;
      is_in_traceback = text.empty() || text.starts_with(' ') || IsBoxed(text);
      message_until = lines[i].time + kMaxMessage;
    } else if (BeginsCrash(text)) {
      found[i] = has_crashed = true;
    } else {
      found[i] = (has_crashed && ContinuesCrash(text)) ||
                 (lines[i].time < message_until && IsComplaint(lines[i]));
    }
  }
  return found;
}

// It is among the last lines, or it shows that an earlier traceback was not the end.
void KeepLastError(const std::deque<StderrLine>& lines, std::vector<bool>& kept) {
  const bool has_traceback = std::ranges::count(kept, true) > 0;
  for (size_t back = 1; back <= lines.size() && (has_traceback || back <= kLastLines); ++back) {
    const size_t i = lines.size() - back;
    if (kept[i]) return;
    if (!IsComplaint(lines[i])) continue;
    // Scripts silence the complaints that they expect, and those are never blamed.
    kept[i] = lines[i].destination != Destination::kNull;
    return;
  }
}

}  // namespace

std::vector<StderrLine> WithoutPrivateLines(std::deque<StderrLine> lines, bool has_failed) {
  std::vector<bool> kept = FindFailures(lines);
  if (has_failed) KeepLastError(lines, kept);
  std::vector<StderrLine> stored;
  for (size_t i = 0; i < lines.size(); ++i) {
    StderrLine& line = lines[i];
    if (line.destination != Destination::kShared) {
      line.is_silenced = !kept[i] || !has_failed || line.destination == Destination::kNull;
      if (!kept[i]) line.text = kLinesLeftOut;
    }
    if (line.text == kLinesLeftOut && !stored.empty() && stored.back().text == kLinesLeftOut) {
      stored.pop_back();
    }
    stored.push_back(std::move(line));
  }
  return stored;
}

}  // namespace gpurewind::recorder
