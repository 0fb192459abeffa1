// How each request of a job grows with one size, such as the batch or the context, from two runs.
#pragma once

#include "trace/derived/block_history.h"

namespace gpurewind::replay {

struct SizedRun {
  int64_t size;
  const BlockHistory* history;
  const Names* names;
};

struct SizeLaw {
  // The request is a multiple of the size to this power; empty if no such law is exact.
  std::optional<int> power;
  // Its counterpart in the smaller run, if there is one.
  std::optional<int64_t> smaller_bytes;
};

// One for each block of the larger run.
std::vector<SizeLaw> FindSizeLaws(const SizedRun& smaller, const SizedRun& larger);

}  // namespace gpurewind::replay
