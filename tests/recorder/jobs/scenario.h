// cuda_job runs the scenario that its first argument names. Any call that fails ends it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>

namespace gpurewind::test {

inline constexpr size_t kMiB = 1 << 20;

void Require(bool holds, const char* what, int line);
bool AddScenario(const char* name, void (*run)());

#define REQUIRE(condition) Require(condition, #condition, __LINE__)
#define OK(call) Require(static_cast<int>(call) == 0, #call, __LINE__)
#define SCENARIO(name)                                       \
  static void name();                                        \
  static const bool kAdded##name = AddScenario(#name, name); \
  static void name()

// The scenario's own argument.
const char* Argument();

// Writes a line at once, so that a kill cannot lose it.
void Log(const char* word, long number = 0);

// A current context on device 0, with a stream and a few kernels.
struct Device {
  Device();

  // The kernel `timer` runs for `argument` nanoseconds, and `crash` faults.
  CUfunction Kernel(const char* name) const;
  CUresult Launch(const char* name, CUstream on, uint64_t argument = 0, unsigned blocks = 1) const;

  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream stream = nullptr;
};

}  // namespace gpurewind::test
