#include "trace/formats/native/public_words.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/lists/error_phrases.h"
#include "base/lists/fault_messages.h"

namespace gpurewind::inline trace {
namespace {

constexpr std::string_view kWords =
    // Python's tracebacks
    " traceback most recent call last during handling of the above exception another occurred was"
    " direct cause following ignored in thread process fatal python error terminate called after"
    " throwing an instance what warning warn warnings original caught current"
    " private lines left"
    // devices and their libraries
    " torch cuda out memory oom resource exhausted alloc allocate allocation allocating tried"
    " driver cublas cudnn cufft cusolver cusparse status engine workspace find execute this "
    "computation"
    " illegal access launch assert triggered re initialize initialized initialization forked"
    " subprocess"
    // peers and workers
    " distributed nccl gloo transport watchdog collective operation timeout timed connection closed"
    " by peer reset refused rendezvous monitoredbarrier dataloader worker pid exit exited code"
    " exitcode is killed died signal unexpectedly"
    // the system
    " failed cannot can t could not unable to found no such file or directory permission denied"
    " invalid panicked space left on device enospc dev shm shared open bus write busy"
    " cancelled due time limit preemption ";

bool IsInWord(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return byte >= 0x80 || std::isalnum(byte) != 0;
}

bool IsPublic(std::string_view word) {
  for (const std::string_view ending : {"Error", "Exception", "Interrupt", "Warning", "Pool"}) {
    if (word.ends_with(ending)) return true;
  }
  std::string lower = " ";
  for (const char letter : word) {
    lower += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word.starts_with("cudaError") || kWords.find(lower + ' ') != std::string_view::npos;
}

// For each byte, whether it is part of a phrase or of a box around a traceback.
std::vector<bool> FindEvidence(std::string_view line) {
  std::vector<bool> found(line.size());
  const auto mark = [&](size_t at, size_t size) {
    std::fill_n(found.begin() + std::ptrdiff_t(at), std::min(size, line.size() - at), true);
  };
  const auto mark_phrase = [&](std::string_view phrase) {
    const std::string_view first = FindPhrase(line, phrase);
    if (!first.empty()) mark(first.data() - line.data(), first.size());
  };
  std::ranges::for_each(kComplaintPhrases, mark_phrase);
  std::ranges::for_each(kCausePhrases, mark_phrase);
  for (const FaultMessage& message : kFaultMessages) mark_phrase(message.phrase);
  mark_phrase(kAssertionPhrase);
  constexpr size_t kBoxLetterSize = 3;
  for (size_t at = 0; at < line.size(); ++at) {
    if (IsBoxed(line.substr(at))) mark(at, kBoxLetterSize);
  }
  return found;
}

}  // namespace

std::string OnlyPublicWords(std::string_view line) {
  const std::vector<bool> is_evidence = FindEvidence(line);
  const size_t first_slash = line.find('/');
  const size_t path_start =
      first_slash == std::string_view::npos ? line.size() : line.rfind(' ', first_slash) + 1;
  const size_t path_end = line.find(": ", line.rfind('/'));
  std::string kept;
  for (size_t at = 0; at < line.size();) {
    const std::string_view rest = line.substr(at);
    const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, IsInWord));
    const bool is_public = word.empty() || ((at < path_start || at > path_end) && IsPublic(word));
    bool has_star = false;
    for (const size_t end = at + std::max<size_t>(word.size(), 1); at < end; ++at) {
      const bool is_kept = is_public || is_evidence[at];
      if (is_kept || !has_star) kept += is_kept ? line[at] : '*';
      has_star = !is_kept;
    }
  }
  return kept;
}

}  // namespace gpurewind::inline trace
