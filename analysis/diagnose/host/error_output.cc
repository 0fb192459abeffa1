#include "analysis/diagnose/host/error_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "analysis/diagnose/host/thresholds.h"
#include "base/lists/error_phrases.h"
#include "base/lists/host_evidence.h"
#include "base/lists/source_files.h"
#include "base/text.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kMaxQuote = 240;
// Of a process's last lines, how many may hold its complaint.
constexpr size_t kLastLines = 3;

std::string_view Trimmed(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

bool IsUsersSite(std::string_view site) {
  return !site.empty() && IsUsersFile(site.substr(0, site.rfind(':')));
}

// Scripts silence the complaints that they expect, as pyenv does before every Python.
bool ReadsLikeAnError(const Observation& seen, std::string_view line) {
  return !WasSilenced(seen) && ReadsLikeComplaint(line);
}

// Follows one process's lines, and keeps the last error among them.
class ErrorParser {
 public:
  void Read(const Observation& seen, std::string_view line) {
    line = WithoutPrefix(line);
    if (Trimmed(line).empty()) return;
    if (line.find("Traceback (most recent call last)") != std::string_view::npos) {
      BeginTraceback(seen, line);
    } else if (is_in_traceback_) {
      ReadTraceback(line);
      traceback_end_ = seen.time;
    } else if (line.starts_with("terminate called") ||
               (line.starts_with("Fatal Python error") && !IsAborting(seen))) {
      error_ = {PrintedError::Kind::kNative, seen.pid, seen.time, std::string(line)};
    } else if (error_ && error_->kind == PrintedError::Kind::kNative) {
      ReadAfterCrash(line);
    } else if (error_ && seen.time - traceback_end_ > kPauseBetweenMessages &&
               !line.starts_with("Exception i")) {
      ReadAfterPause(seen, Trimmed(line));
    } else if (error_ && !is_ignored_ && !error_->was_followed &&
               error_->rest.size() < kLastLines) {
      error_->rest.emplace_back(Trimmed(line));
    }
    previous_ = line;
    previous_time_ = seen.time;
  }

  // A traceback that was cut short says nothing.
  std::optional<PrintedError> Finish() && {
    return error_ && !error_->text.empty() ? std::move(error_) : std::nullopt;
  }

 private:
  // The C++ runtime has said why, and the fault handler can add only where.
  bool IsAborting(const Observation& seen) const {
    return error_ && error_->kind == PrintedError::Kind::kNative &&
           seen.time - error_->time < kMaxPrinting;
  }

  void BeginTraceback(const Observation& seen, std::string_view line) {
    // Destructors and exit handlers fail in the wake of the error that matters.
    is_ignored_ = previous_.starts_with("Exception ignored");
    is_in_traceback_ = true;
    if (is_ignored_) return;
    // The outermost frame of a relayed traceback is a worker's.
    awaits_frame_ = line.starts_with("Traceback") && !previous_.starts_with("-- Process");
    const bool is_chained = previous_.starts_with("During handling") ||
                            previous_.starts_with("The above exception") ||
                            previous_.starts_with("-- Process") || !line.starts_with("Traceback");
    if (error_ && error_->kind != PrintedError::Kind::kMessage && is_chained &&
        seen.time - error_->time < kMaxPrinting) {
      error_->others.push_back(std::exchange(error_->text, ""));
      error_->was_followed = false;
      error_->rest.clear();
      return;
    }
    const bool is_in_thread = previous_.starts_with("Exception in thread");
    // The same goes for a thread that fails as its process shuts down.
    if (is_in_thread && error_ && !error_->is_in_thread &&
        seen.time - error_->time < kMaxPrinting) {
      is_ignored_ = true;
      return;
    }
    error_ = {.kind = PrintedError::Kind::kPython,
              .pid = seen.pid,
              .time = seen.time,
              .is_in_thread = is_in_thread,
              .was_logged = seen.time == previous_time_};
  }

  void ReadTraceback(std::string_view line) {
    is_in_traceback_ = line.starts_with(' ') || IsBoxed(line);
    if (is_ignored_) return;
    if (!is_in_traceback_) {
      error_->text = line;
    } else if (std::string site = TracebackSite(line); !site.empty()) {
      if (std::exchange(awaits_frame_, false)) {
        error_->reaches_top = site.ends_with(" in <module>") ||
                              site.ends_with(" in _run_module_as_main") ||
                              site.ends_with(" in _bootstrap");
      }
      if (IsUsersSite(site) || !IsUsersSite(error_->site)) error_->site = std::move(site);
    }
  }

  // Jobs log exceptions that they have caught, and later fail of something else.
  void ReadAfterPause(const Observation& seen, std::string_view line) {
    error_->was_followed = true;
    // Whatever else a victim says, it stays one.
    if (!ReadsLikeAnError(seen, line) || error_->IsAboutPeer()) return;
    if (error_->kind == PrintedError::Kind::kPython) error_->others.push_back(error_->text);
    error_ = {.pid = seen.pid,
              .time = seen.time,
              .text = std::string(line),
              .others = std::move(error_->others)};
  }

  // Python's fault handler lists frames innermost first.
  void ReadAfterCrash(std::string_view line) {
    if (Trimmed(line).starts_with("what():")) {
      error_->others.push_back(std::exchange(error_->text, Trimmed(Trimmed(line).substr(7))));
    } else if (line.starts_with("Current thread") || line.starts_with("Thread ")) {
      awaits_frame_ = line.starts_with("Current");
    } else if (std::string site = TracebackSite(line); awaits_frame_ && IsUsersSite(site)) {
      error_->site = std::move(site);
      awaits_frame_ = false;
    }
  }

  std::optional<PrintedError> error_;
  std::string_view previous_;
  Time previous_time_ = 0;
  Time traceback_end_ = 0;
  bool is_in_traceback_ = false;
  bool is_ignored_ = false;
  bool awaits_frame_ = false;
};

}  // namespace

bool HasAnyOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words) {
  return std::ranges::any_of(lower_case_words,
                             [&](auto word) { return !FindPhrase(text, word).empty(); });
}

bool HasPhrase(std::string_view line, std::initializer_list<Phrase> any_of) {
  return std::ranges::any_of(any_of,
                             [&](Phrase phrase) { return !FindPhrase(line, phrase.text).empty(); });
}

std::string TracebackSite(std::string_view line) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  line = Trimmed(line);
  const size_t end = line.rfind(kLine);
  if (!line.starts_with(kFile) || end == std::string_view::npos || end < kFile.size()) return "";
  const std::string_view rest = line.substr(end + kLine.size());
  const size_t in = rest.find(" in ");
  return fmt::format("{}:{}{}", line.substr(kFile.size(), end - kFile.size()),
                     rest.substr(0, rest.find_first_not_of("0123456789")),
                     in != std::string_view::npos ? rest.substr(in) : "");
}

bool PrintedError::Mentions(std::initializer_list<Phrase> words) const {
  return HasPhrase(text, words) ||
         std::ranges::any_of(others, [&](const auto& other) { return HasPhrase(other, words); });
}

bool PrintedError::IsAboutPeer() const {
  return HasPhrase(text, {"childfailederror", "connection closed by peer", "distnetworkerror",
                          "diststoreerror", "gloo/transport", "rendezvous", "monitoredbarrier"});
}

bool PrintedError::IsAboutAnother() const {
  return IsAboutPeer() ||
         HasPhrase(text, {"calledprocesserror", "processexitedexception", "brokenprocesspool",
                          "terminatedworkererror", "workerlosterror", "dataloader worker (pid",
                          "eoferror", "brokenpipeerror", "connectionreseterror",
                          "connectionrefusederror", "exit code", "exitcode", " killed", " died"});
}

bool PrintedError::IsAboutDevice() const {
  return Mentions({"cuda error", "cuda_error", "cuda out of memory", "cuda driver", "cudaerror",
                   "acceleratorerror", "outofmemoryerror", "resource_exhausted", "cublas_status",
                   "cudnn_status", "cudnn error", "cufft error", "cusolver error", "nccl",
                   "distbackenderror", "collective operation timeout", "unable to find an engine"});
}

std::optional<PrintedError> LastErrorOf(const HostEvidence& outside, int32_t pid, Time from,
                                        Time to) {
  std::vector<const Observation*> lines;
  for (const Observation* line : outside.Seen(host::kStderrLine)) {
    if (line->pid == pid && line->time >= from && line->time <= to) lines.push_back(line);
  }
  ErrorParser parser;
  for (const Observation* line : lines) parser.Read(*line, outside.names()[line->text]);
  if (std::optional<PrintedError> error = std::move(parser).Finish()) return error;

  for (size_t back = 1; back <= std::min(lines.size(), kLastLines); ++back) {
    const Observation& line = *lines[lines.size() - back];
    if (lines.back()->time - line.time > kPauseBetweenMessages) break;
    const std::string_view text = Trimmed(WithoutPrefix(outside.names()[line.text]));
    if (ReadsLikeAnError(line, text)) {
      return PrintedError{PrintedError::Kind::kMessage, pid, line.time, std::string(text)};
    }
  }
  return std::nullopt;
}

std::string Shortened(std::string_view line) {
  return Printable(line.substr(0, kMaxQuote)) + (line.size() > kMaxQuote ? "..." : "");
}

std::string Quoted(std::string_view line) { return Shortened(Trimmed(WithoutPrefix(line))); }

}  // namespace gpurewind::analysis
