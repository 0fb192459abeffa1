// The functions of libtorch_cpu through which a job's steps are followed.
#pragma once

#include <atomic>

#include "recorder/preload/recording.h"
#include "recorder/preload/torch/abi.h"

namespace gpurewind::recorder::preload::torch {

struct Functions {
  uint64_t (*add_callback)(RecordFunctionCallback);
  void (*disable_callback)(uint64_t handle);
  void (*enable_callback)(uint64_t handle);
  const char* (*name_of)(const void* function);
  bool (*is_async)(const void* function);
  bool (*keeps_graph)();  // grad mode
  // Before 2.4 these take no device, and ignore the register.
  bool (*uses_autocast)(int8_t device_type);
  int8_t (*autocast_type)(int8_t device_type);
};

// Valid once `follows_steps`, which is false again in the child of a fork.
[[gnu::visibility("hidden")]] extern constinit Functions functions;
[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> follows_steps;

bool FindFunctions();

inline Thread* FollowedThread() {
  return follows_steps.load(std::memory_order_relaxed) ? RecordedThread() : nullptr;
}

// Subscribes `kStart` and `kEnd`, each of which takes the Thread and the RecordFunction.
template <auto kStart, auto kEnd>
uint64_t Subscribe(RecordScope scope) {
  RecordFunctionCallback callback{[](void** result, const void* function) -> void* {
                                    if (Thread* thread = FollowedThread())
                                      kStart(*thread, function);
                                    *result = nullptr;
                                    return static_cast<void*>(result);
                                  },
                                  [](const void* function, void* /*context*/) {
                                    if (Thread* thread = FollowedThread()) kEnd(*thread, function);
                                  }};
  callback.scopes[static_cast<size_t>(scope)] = true;
  return functions.add_callback(callback);
}

}  // namespace gpurewind::recorder::preload::torch
