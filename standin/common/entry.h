#pragma once

// What a double's generated exports and its definitions in namespace `api` share. A definition
// reports an error by throwing Failure, which never leaves its library.

#include <cstdint>
#include <cstdio>
#include <span>

namespace gpurewind::standin {

struct Call {
  const char* symbol;
  uint32_t callback_id;    // CUPTI's; driver and runtime only
  bool per_thread;         // stream 0 means the calling thread's own stream
  const void* parameters;  // laid out as CUPTI's SYMBOL_params
  int (*definition)(const void* parameters);
};

// Each double defines this: it runs the call and returns the library's status.
int Enter(const Call& call);

struct Failure {
  int status;
};

inline void Require(bool condition, int status) {
  if (!condition) throw Failure{status};
}

inline int Unimplemented(const char* what, int status) {
  std::fprintf(stderr, "gpurewind-standin: %s is not implemented\n", what);
  return status;
}

// The enumerator's name, or null. Generated.
const char* StatusName(int value);

struct EntryPoint {
  const char* name;
  int version;
  bool per_thread;
  void* address;
};

// Every form of every driver function, a name's newest first. Generated.
std::span<const EntryPoint> EntryPoints();

// One T for the life of the process. It is never destroyed: jobs call CUDA from exit handlers.
template <typename T>
T& The() {
  static T* const instance = new T;
  return *instance;
}

constexpr uint64_t RoundUp(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

// Writes an answer that the caller may have declined.
template <typename T, typename Value>
void SetIfAsked(T* out, const Value& value) {
  if (out != nullptr) *out = value;
}

}  // namespace gpurewind::standin
