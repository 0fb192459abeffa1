// Decides what stands for each work on the device, and issues it.
#pragma once

#include <atomic>

#include "replay/gpu/assignment.h"
#include "replay/gpu/device/copies.h"
#include "replay/gpu/issuer.h"
#include "replay/gpu/ranks/collectives.h"
#include "replay/gpu/streams.h"

namespace gpurewind::replay::gpu {

class Dispatcher {
 public:
  // With an `issuer`, it chooses between that and timed kernels; without, between copies, NCCL and
  // timed kernels.
  Dispatcher(const Assignment& assignment, const Gpus& gpus, Streams& streams, Buffers& buffers,
             Issuer* issuer, Journal& journal);

  void Issue(Index work);

  // Under --sync-each, the one work that can be running; otherwise kNoIndex.
  Index suspect() const { return suspect_; }

 private:
  void AddSpareBuffers();
  void Choose(Index work);
  bool TryTransfer(Index work);

  const Assignment& assignment_;
  const ProcessPlan& plan_;
  const Gpus& gpus_;
  Streams& streams_;
  Buffers& buffers_;
  Issuer* issuer_;
  Journal& journal_;
  std::optional<Copies> copies_;
  std::optional<Collectives> collectives_;
  std::vector<bool> waits_for_peers_;  // by work
  std::once_flag lacked_buffer_;
  std::mutex one_at_a_time_;
  std::atomic<Index> suspect_ = kNoIndex;
};

}  // namespace gpurewind::replay::gpu
