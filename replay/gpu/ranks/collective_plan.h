// Which recorded collectives the ranks of a replay make again through NCCL. Every rank works this
// out for itself, and all come to the same answer.
#pragma once

#include <nccl.h>

#include <map>
#include <vector>

#include "replay/engine/plan.h"

namespace gpurewind::replay::gpu {

struct NcclCall {
  enum class Kind : uint8_t {
    kAllReduce,
    kReduce,
    kBroadcast,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kGather,
    kScatter,
    kSend,
    kRecv,
  };

  Kind kind;
  Index communicator;  // in Process::communicators
  int64_t count;
  ncclDataType_t type;
  int32_t peer;         // or root
  int64_t share_bytes;  // of `count` elements
  int64_t buffer_bytes;

  bool NeedsTwoBuffers() const { return kind == Kind::kAllToAll; }
};

struct RankCollectives {
  std::map<Index, std::vector<NcclCall>> by_work;  // each is one group
  std::map<uint64_t, Index> communicators;         // those that the calls use, by identity
};

struct CollectivePlan {
  std::vector<RankCollectives> ranks;
  // Collectives that stay timed kernels: those inside graphs, those that the trace describes too
  // vaguely, and those that some member never made, or made differently.
  int64_t left_out = 0;
};

// `processes` gives each rank's.
CollectivePlan PlanCollectives(const Plan& plan, std::span<const Index> processes);

}  // namespace gpurewind::replay::gpu
