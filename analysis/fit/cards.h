// Common cards, and how much of each a job's allocator can have.
#pragma once

#include <string>

#include "base/status.h"
#include "base/units.h"

namespace gpurewind::analysis {

struct CardCapacity {
  int64_t bytes;
  std::string account;  // of how that comes about, as a clause
};

// A name may be in any case, and leave out its dashes. `uses_nccl` costs an allowance.
Result<CardCapacity> CapacityOfCard(std::string_view name, bool uses_nccl);

}  // namespace gpurewind::analysis
