// PyTorch's types, as far as its releases from 2.3 on agree. No PyTorch header is needed to build.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "recorder/supported.h"

namespace gpurewind::recorder::preload::torch {

inline constexpr int kOldestMinorVersion = kPyTorch2Versions.oldest;
inline constexpr int kNewestMinorVersion = kPyTorch2Versions.newest;
inline constexpr int kFirstMinorVersionWithPoolInTrace = 9;

inline constexpr int8_t kCudaDeviceType = 1;

struct Device {
  int8_t type;
  int8_t index;
};

struct CudaStream {
  uint64_t device;  // a Device, and padding
  int64_t id;
};

// A Device that is passed on as the register that it came in.
inline Device DeviceIn(uint64_t word) {
  return {static_cast<int8_t>(word), static_cast<int8_t>(word >> 8)};
}

struct PoolId {
  uint64_t graph;
  uint64_t user;
};

struct DataPtr {
  void* data;
  void (*deleter)(void* context);
  void* context;
  uint64_t device;  // a Device, and padding
};

struct TraceEntry {
  enum Action : int32_t {
    kAllocate,
    kFreeRequested,
    kFreeCompleted,
    kSegmentAllocate,
    kSegmentFree,
    kSegmentMap,
    kSegmentUnmap,
    kSnapshot,
    kOutOfMemory,  // `address` holds the device's free bytes
  };

  Action action;
  int8_t device;
  uint64_t address;
  void* context[2];
  CUstream stream;
  int64_t size;
  PoolId pool;  // only from kFirstMinorVersionWithPoolInTrace
};
static_assert(offsetof(TraceEntry, stream) == 32 && offsetof(TraceEntry, pool) == 48);

enum class RecordScope : uint8_t { kOperator = 0, kBackwardNode = 1, kUserRange = 7, kCount = 10 };

// at::RecordFunctionCallback. `start` returns a unique_ptr, which it builds at `result`.
struct RecordFunctionCallback {
  void* (*start)(void** result, const void* function);
  void (*end)(const void* function, void* context);
  double sampling_probability = 1;
  bool scopes[static_cast<size_t>(RecordScope::kCount)] = {};
  bool needs_inputs = false;
  bool needs_outputs = false;
  bool needs_ids = false;
};
static_assert(sizeof(RecordFunctionCallback) == 40);

inline constexpr int8_t kBFloat16Type = 15;

// Under both of libstdc++'s ABIs, a std::string starts with a pointer to its text.
struct String {
  const char* text;
};

}  // namespace gpurewind::recorder::preload::torch
