#pragma once

#include "base/lists/facts.h"
#include "pacing/pacer.h"

namespace gpurewind::inline pacing {

// One kind of queue limit, with every name that it goes by.
struct LimitKind {
  int64_t QueueLimits::* member;
  const char* fact;    // in a trace, as a decimal number
  const char* flag;    // of `record` and `replay`
  const char* key;     // in JSON
  const char* label;   // in the viewer
  const char* format;  // in a table, where "{}" is the value
  bool is_size;
  const char* help;
};

inline constexpr LimitKind kLimitKinds[] = {
    {&QueueLimits::operations, kMaxInflightFact, "--max-inflight", "max_inflight", "max in flight",
     "{}", false, "Operations issued and not finished, per device"},
    {&QueueLimits::bytes, kMaxInflightBytesFact, "--max-inflight-bytes", "max_inflight_bytes",
     "max bytes in flight", "{}", true, "Freed memory that queued work may hold"},
    {&QueueLimits::collectives, kMaxInflightCollectivesFact, "--max-inflight-collectives",
     "max_inflight_collectives", "max collectives in flight", "{} collectives", false,
     "Collectives issued and not finished"},
    {&QueueLimits::steps, kMaxInflightStepsFact, "--max-inflight-steps", "max_inflight_steps",
     "max steps in flight", "{} steps", false, "Training steps begun and not finished"},
    {&QueueLimits::sync_every, kSyncEveryFact, "--sync-every", "sync_every", "sync every",
     "sync every {}", false, "Wait for the device after every N operations"},
};

}  // namespace gpurewind::inline pacing
