// Why ranks came to make different calls. The first call that differs is seldom where they parted.
#pragma once

#include "analysis/diagnose/job.h"
#include "analysis/diagnose/ranks/collective_tail.h"

namespace gpurewind::analysis {

// The ranks that made the same call at a point where others made another.
struct Side {
  const Member& first() const { return *members.front(); }

  std::vector<const Member*> members;
  const TailEntry* entry = nullptr;  // the first member's
};

struct Divergence {
  const Side* odd = nullptr;  // null if neither side is shown to be at fault
  Claim cause;
  std::string advice;
};

// `odd` is the side that a majority has already put in the wrong, if there is one.
std::optional<Divergence> FindDivergence(const Job& job, const Side& one, const Side& other,
                                         const Side* odd);

}  // namespace gpurewind::analysis
