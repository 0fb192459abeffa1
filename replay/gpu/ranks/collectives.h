// One rank's collectives, made again through NCCL, which is loaded at run time.
#pragma once

#include <functional>

#include "replay/gpu/device/buffers.h"
#include "replay/gpu/ranks/collective_plan.h"
#include "replay/gpu/ranks/rendezvous.h"

namespace gpurewind::replay::gpu {

// Its methods throw std::runtime_error. Communicators are never destroyed: after a hang that would
// hang too, and the process's end releases them.
class Collectives {
 public:
  // Joins the communicators, together with the other ranks.
  Collectives(const Process& process, const RankCollectives& plan, const Gpus& gpus,
              Buffers& buffers, const Rendezvous& peers, const std::string& library, Time patience);

  void AddNeeds(BufferNeeds& needs) const;

  // Empty if the work is not made through NCCL.
  std::span<const NcclCall> CallsOf(Index work) const;
  // What puts it on a stream. The caller holds Buffers::Lend.
  std::function<void(CUstream)> Prepare(Index work);

 private:
  template <typename Function>
  void Call(const char* name, auto... arguments) const;
  char* Borrow(const NcclCall& call, const char* other);
  void Issue(const NcclCall& call, char* buffer, char* second, CUstream stream) const;

  const Process& process_;
  const RankCollectives& plan_;
  Buffers& buffers_;
  void* library_ = nullptr;
  std::vector<ncclComm_t> communicators_;  // as in the process
};

}  // namespace gpurewind::replay::gpu
