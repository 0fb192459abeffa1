#pragma once

#include <memory>
#include <optional>

#include "standin/common/driver_client.h"
#include "standin/common/handles.h"
#include "standin/nccl/exchange.h"

namespace gpurewind::standin {

struct Communicator {
  std::string name;
  int ranks = 0;
  int rank = 0;
  int device = 0;
  CUcontext context = nullptr;
  std::optional<Exchange> exchange;
  uint64_t splits = 0;
  std::atomic<bool> aborted = false;
  // A communicator's kernels run in the order of issue, whatever their streams.
  CUevent last_kernel = nullptr;
  CUstream last_stream = nullptr;
  CUevent between_streams = nullptr;
};

using CommunicatorPtr = std::shared_ptr<Communicator>;
using Communicators = Handles<Communicator, ncclComm_t, ncclInvalidArgument>;

class ContextScope {
 public:
  explicit ContextScope(CUcontext context) { DRIVER(cuCtxPushCurrent, 4000)(context); }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() { pop_.Try(nullptr); }

 private:
  const DriverFunction<PFN_cuCtxPopCurrent_v4000>& pop_ = DRIVER(cuCtxPopCurrent, 4000);
};

// Sleeps until `done` answers true. Inside a group, the group's end does that.
void AwaitPeers(std::function<bool()> done);
void StartGroup();
void EndGroup();

}  // namespace gpurewind::standin
