#pragma once

// The doubles' private way into the driver double, for what CUDA's public API cannot say. No job
// uses it, and no device work goes through it.

#include <cuda.h>

#include "standin/common/contents.h"
#include "standin/common/entry.h"
#include "standin/common/machine.h"

namespace gpurewind::standin {

enum class Counter {
  kKernels,
  kCopies,
  kMemsets,
  kGraphLaunches,
  kAllocations,
  kCollectives,
  kCudnnExecutions,
};

enum class MemoryKind { kPageable, kPinned, kDevice, kManaged };

// Device work, as a profiler sees it.
struct Activity {
  enum Kind { kNone, kKernel, kCopy, kMemset } kind = kNone;
  int device = 0;
  uint32_t context_id = 0;
  uint32_t stream_id = 0;
  uint32_t graph_id = 0;
  uint64_t graph_node_id = 0;

  const char* name = nullptr;  // lives as long as the process
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;

  uint64_t bytes = 0;
  uint32_t value = 0;
  MemoryKind from = MemoryKind::kDevice;
  MemoryKind to = MemoryKind::kDevice;
};

enum class Layer { kDriver, kRuntime };

// Implemented by the CUPTI double.
class Observer {
 public:
  // Returns run(call).
  virtual int Around(Layer layer, const Call& call, int (*run)(const Call&)) = 0;
  // The rest are called with the driver locked.
  virtual void ContextChanged(CUcontext context, bool active) = 0;
  // A ticket of 0 declines to hear when it finishes.
  virtual uint64_t Issued(const Activity& activity) = 0;
  virtual void Finished(uint64_t ticket, Nanoseconds start, Nanoseconds end) = 0;

 protected:
  ~Observer() = default;
};

struct ContextFacts {
  CUcontext handle = nullptr;
  uint32_t id = 0;
  int device = 0;
};

class Channel {
 public:
  virtual void SetObserver(Observer* observer) = 0;
  virtual Observer* GetObserver() = 0;
  // Finishes the work whose time has come.
  virtual void CatchUp() = 0;
  virtual void Count(int device, Counter counter) = 0;
  // As in standin/driver/torch/blocks.h.
  virtual ContentsPtr ContentsAt(const void* address) = 0;
  virtual void Overwrite(const void* address) = 0;

  // Null stands for the current context. Each answers null or 0 for a handle it does not know.
  virtual ContextFacts Describe(CUcontext context) = 0;
  virtual uint32_t StreamId(CUcontext context, CUstream stream, bool per_thread) = 0;
  virtual const char* KernelName(CUfunction function) = 0;

 protected:
  ~Channel() = default;
};

inline constexpr char kChannelSymbol[] = "gpurewind_standin_channel";

// The only argument of a kernel whose PTX names it `host_kernel`. From the kernel's start, the
// driver calls `poll` now and then, locked, until it answers with the time that the kernel ends.
struct HostKernel {
  Nanoseconds (*poll)(void* state, Nanoseconds start);  // kNever: ask again
  void* state;
};

}  // namespace gpurewind::standin
