// A call site, with the module, operator and phase that PyTorch is in.
#pragma once

#include "recorder/preload/call_sites.h"
#include "recorder/preload/torch/functions.h"

namespace gpurewind::recorder::preload {

uint32_t FindCallScope(Thread& thread);

// The id of a Scope; of a Stack, where steps are not followed; or 0.
inline uint32_t CallScope(Thread& thread) {
  return torch::follows_steps.load(std::memory_order_relaxed) ? FindCallScope(thread)
                                                              : CallSite(thread);
}

}  // namespace gpurewind::recorder::preload
