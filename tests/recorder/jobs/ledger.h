// A job's own count of the calls that have returned to it, in a file that outlives it.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpurewind::test {

struct Ledger {
  static constexpr unsigned kLaunchers = 3;

  // A kernel's size says which thread launched it, and as its how-manieth.
  static unsigned BlocksOf(long launcher, unsigned number) {
    return number * kLaunchers + static_cast<unsigned>(launcher);
  }

  struct Launcher {
    std::atomic<int64_t> returned;
  };

  std::atomic<int32_t> pid;
  std::atomic<int64_t> polls;
  Launcher launchers[kLaunchers];
};

}  // namespace gpurewind::test
