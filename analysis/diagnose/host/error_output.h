// Finds errors in what a process wrote to standard error.
#pragma once

#include <initializer_list>

#include "analysis/diagnose/host/host_evidence.h"
#include "base/check.h"
#include "base/lists/error_phrases.h"

namespace gpurewind::analysis {

// What a diagnosis looks for in standard error. One that base/lists/error_phrases.h lacks does not
// compile, since a redacted pack would lose it, and with it the verdict.
struct Phrase {
  consteval Phrase(const char* lower_case) : text(lower_case) {  // NOLINT(*-explicit-*)
    CHECK(std::ranges::count(kCausePhrases, text) + std::ranges::count(kComplaintPhrases, text) >
          0);
  }

  std::string_view text;
};

bool HasPhrase(std::string_view line, std::initializer_list<Phrase> any_of);

// Its texts are the trace's own bytes, not yet safe to print.
struct PrintedError {
  enum class Kind {
    kPython,   // a traceback
    kNative,   // an uncaught C++ exception, or a failed check
    kMessage,  // a last line that reads like an error
  };

  // Whether the error, or one that led to it, holds any of these words, given in lower case.
  bool Mentions(std::initializer_list<Phrase> words) const;
  // A rank's complaint about another rank, or a launcher's about one of its ranks.
  bool IsAboutPeer() const;
  // That, or a parent's complaint about a child, or about a connection that broke.
  bool IsAboutAnother() const;
  // What a GPU or its libraries reported, which is for the diagnoses of devices.
  bool IsAboutDevice() const;

  Kind kind = Kind::kMessage;
  int32_t pid = 0;
  Time time = 0;
  std::string text;                 // "ValueError: no such column"
  std::vector<std::string> rest;    // the next few lines, where a message has several
  std::string site;                 // "train.py:12 in load": the innermost frame, the user's if any
  std::vector<std::string> others;  // the errors that led to it, or that relay it
  bool is_in_thread = false;        // which ended, and left its process running
  bool reaches_top = false;         // as an uncaught exception's traceback does
  bool was_logged = false;          // in one write with the line before it, as a logger prints one
  bool was_followed = false;        // by other lines after a pause, so it may have been caught
};

bool HasAnyOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words);

// "train.py:12 in load" from `  File "train.py", line 12, in load`; empty if it is another line.
std::string TracebackSite(std::string_view line);

// Whether the job had sent that line of standard error to /dev/null.
inline bool WasSilenced(const Observation& line) { return line.value == 1; }

// The last error that the process printed in that time.
std::optional<PrintedError> LastErrorOf(const HostEvidence& outside, int32_t pid, Time from,
                                        Time to);

// Cut to a few lines' length, and safe to print.
std::string Shortened(std::string_view line);
// The same, without its indent and its rank.
std::string Quoted(std::string_view line);

}  // namespace gpurewind::analysis
