#pragma once

#include <utility>

#include "base/lists/facts.h"
#include "pacing/pacer.h"

namespace gpurewind {

// The fact under which a trace keeps each limit that it ran under, as a decimal number.
inline constexpr std::pair<const char*, int64_t QueueLimits::*> kLimitFacts[] = {
    {kMaxInflightFact, &QueueLimits::operations},
    {kMaxInflightBytesFact, &QueueLimits::bytes},
    {kMaxInflightCollectivesFact, &QueueLimits::collectives},
    {kMaxInflightStepsFact, &QueueLimits::steps},
    {kSyncEveryFact, &QueueLimits::sync_every}};

}  // namespace gpurewind
