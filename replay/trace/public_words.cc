#include "replay/trace/public_words.h"

#include <algorithm>
#include <cctype>

namespace gpurewind {
namespace {

constexpr std::string_view kWords =
    // Python's tracebacks
    " traceback most recent call last during handling of the above exception another occurred was"
    " direct cause following ignored in thread process fatal python error terminate called after"
    " throwing an instance what warning warn warnings original caught"
    // devices and their libraries
    " torch cuda out memory oom resource exhausted alloc allocate allocation allocating tried "
    "driver"
    " cublas cudnn cufft cusolver cusparse status engine workspace find execute this computation"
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

}  // namespace

std::string OnlyPublicWords(std::string_view line) {
  std::string kept;
  while (!line.empty()) {
    const size_t length = std::ranges::find_if_not(line, IsInWord) - line.begin();
    const std::string_view part = line.substr(0, std::max<size_t>(length, 1));
    kept += length == 0 || IsPublic(part) ? part : "*";
    line.remove_prefix(part.size());
  }
  return kept;
}

}  // namespace gpurewind
