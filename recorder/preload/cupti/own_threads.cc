#include "recorder/preload/cupti/own_threads.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "recorder/preload/read_start.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr size_t kMaxOwnThreads = 8;

PER_PROCESS SharedIndex<bool> earlier_threads;
PER_PROCESS std::atomic<pid_t> own_threads[kMaxOwnThreads] = {};

// False if they cannot be listed.
bool ForEachThread(auto&& visit) {
  DIR* folder = opendir("/proc/self/task");
  if (folder == nullptr) return false;
  while (const dirent* entry = readdir(folder)) {
    const auto thread = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (thread > 0) visit(thread);
  }
  closedir(folder);
  return true;
}

bool TakesNoSignals(pid_t thread) {
  char path[64];
  std::snprintf(path, sizeof path, "/proc/self/task/%d/status", thread);
  char text[4096];
  const std::string_view status = ReadStart(path, text);
  constexpr std::string_view kKey = "SigBlk:";
  const size_t place = status.find(kKey);
  if (place == std::string_view::npos || status.find('\n', place) == std::string_view::npos) {
    return false;
  }
  constexpr uint64_t kSome = 1 << (SIGTERM - 1) | 1 << (SIGINT - 1) | 1 << (SIGCHLD - 1);
  return (std::strtoull(text + place + kKey.size(), nullptr, 16) & kSome) == kSome;
}

}  // namespace

StartingOwnThreads::StartingOwnThreads() {
  sigset_t all;
  sigfillset(&all);
  // A fault with its signal blocked would end the job without its own handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &jobs_mask_);
  ForEachThread([](pid_t thread) { earlier_threads.Set(thread, true); });
}

StartingOwnThreads::~StartingOwnThreads() {
  size_t count = 0;
  ForEachThread([&](pid_t thread) {
    if (count < kMaxOwnThreads && !earlier_threads.Find(thread) && TakesNoSignals(thread)) {
      own_threads[count++] = thread;
    }
  });
  pthread_sigmask(SIG_SETMASK, &jobs_mask_, nullptr);
}

bool OnlyOwnThreadsAreLeft() {
  // The link ends with the main thread. Reading it takes none of the job's file descriptors.
  if (char first = 0; readlink("/proc/self/exe", &first, 1) >= 0 || errno != ENOENT) return false;
  bool has_others = false;
  const bool is_listed = ForEachThread([&](pid_t thread) {
    has_others |= thread != getpid() &&
                  std::ranges::none_of(own_threads, [&](pid_t own) { return own == thread; });
  });
  return is_listed && !has_others;
}

}  // namespace gpurewind::recorder::preload
