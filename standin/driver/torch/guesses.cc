// What the host reads of values that were not computed, and the log of those reads.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "standin/common/entry.h"
#include "standin/common/uncomputed_reads.h"
#include "standin/driver/torch/blocks.h"

namespace gpurewind::standin {
namespace {

// A job may poll such a value for ever, so after this many only some reads are logged.
constexpr int64_t kReadsAllLogged = 100'000;
constexpr Nanoseconds kLogEvery = 100'000'000;
// Larger buffers of the host's are fresh pages, which hold zeros and cost nothing yet.
constexpr size_t kMaxZeroedBytes = 32 << 20;

std::string_view GuessFor(Uncomputed what) {
  if (what == Uncomputed::kCount) return kOtherCounts;
  return what == Uncomputed::kFlag ? kOtherFlags : kOtherNumbers;
}

}  // namespace

Reader::Reader()
    : time(std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()),
      thread(static_cast<pid_t>(syscall(SYS_gettid))) {}

bool Guesses(std::string_view which) {
  static const std::string given = [] {
    const char* text = std::getenv(kGuessVariable);
    return std::string(text != nullptr ? text : "");
  }();
  return given.find(which) != std::string::npos;
}

void Guess(const Contents& contents, CUdeviceptr from, char* to, size_t bytes, bool has_moved) {
  // The kernel has left its own guess, since only it knows how many there could be.
  if (contents.rest == Uncomputed::kCount) return;
  // By Uncomputed. The first is between 2 and 33 in every floating-point type.
  constexpr uint64_t kPatterns[] = {0x4040404040404040, 0x0000000300000003, 3, 0x0101010101010101};
  const uint64_t pattern =
      Guesses(GuessFor(contents.rest)) ? kPatterns[static_cast<size_t>(contents.rest)] : 0;
  if (!has_moved && pattern == 0) {
    if (bytes <= kMaxZeroedBytes) std::memset(to, 0, bytes);
    return;
  }
  for (size_t i = 0; i < bytes; ++i) {
    if (!has_moved || !contents.IsComputed(from + i, 1))
      to[i] = static_cast<char>(pattern >> (from + i) % 8 * 8);
  }
}

void LogUncomputedRead(const Reader& reader, Uncomputed what) {
  const std::string& folder = The<Settings>().stats_folder;
  static int64_t reads = 0;
  static Nanoseconds last = 0;
  if (folder.empty() || (++reads > kReadsAllLogged && reader.time - last < kLogEvery)) return;
  last = reader.time;
  static const int file = open((folder + "/" + std::to_string(getpid()) + ".uncomputed").c_str(),
                               O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  dprintf(file, "%" PRId64 " %d %s\n", reader.time, reader.thread,
          std::string(GuessFor(what)).c_str());
}

}  // namespace gpurewind::standin
