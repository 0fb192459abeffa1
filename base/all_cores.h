#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/cgroup.h"

namespace gpurewind {

// Calls `work` with each number below `count`, on as many threads as it may use cores.
void OnAllCores(size_t count, const auto& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::future<void>> helpers;
  const size_t threads = std::min<size_t>(UsableCores(), count);
  for (size_t i = 1; i < threads; ++i)
    helpers.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace gpurewind
