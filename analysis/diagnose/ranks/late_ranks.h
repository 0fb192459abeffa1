#pragma once

#include "analysis/diagnose/ranks/waits.h"

namespace gpurewind::analysis {

// What each of the first few was doing from `since`, when others began to wait for it.
std::vector<Claim> DescribeLateRanks(const Job& job, const Waits& waits,
                                     std::span<const Member* const> late, Time since);

}  // namespace gpurewind::analysis
