// How much more memory would let the recorded requests through.
#pragma once

#include <optional>
#include <span>

#include "replay/what_if/tune.h"

namespace gpurewind::replay {

struct Shortfall {
  size_t candidate;  // that comes nearest
  int64_t bytes;     // more than there were
  bool on_host;
};

// Empty if more memory would help none of them.
std::optional<Shortfall> FindShortfall(const Plan& plan, std::span<const Candidate> candidates);

}  // namespace gpurewind::replay
