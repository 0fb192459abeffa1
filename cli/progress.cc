#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <mutex>

namespace gpurewind::cli {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kQuietTime(500);
constexpr char kEraseLine[] = "\r\x1b[K";
const steady_clock::time_point kProgramStart = steady_clock::now();

// A command in the background would write over the prompt.
bool IsWatched() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return isatty(STDERR_FILENO) != 0 && (foreground <= 0 || foreground == getpgrp());
}

void Tick(const std::stop_token& finished, const std::string& work) {
  const steady_clock::time_point start = steady_clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  bool shown = false;
  while (!alarm.wait_for(lock, finished, kQuietTime, [&] { return finished.stop_requested(); })) {
    const int64_t seconds = (steady_clock::now() - start) / std::chrono::seconds(1);
    std::fputs(fmt::format("\r{}: {} s", work, seconds).c_str(), stderr);
    shown = true;
  }
  if (shown) std::fputs(kEraseLine, stderr);
}

}  // namespace

Busy::Busy(std::string work) {
  if (IsWatched()) ticker_ = std::jthread(Tick, std::move(work));
}

void ShowProgress(size_t done, size_t total) {
  if (!IsWatched() || steady_clock::now() - kProgramStart < kQuietTime) return;
  std::fputs(
      done < total ? fmt::format("\rreplayed {} of {} settings", done, total).c_str() : kEraseLine,
      stderr);
}

}  // namespace gpurewind::cli
