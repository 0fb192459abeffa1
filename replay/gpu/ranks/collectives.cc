#include "replay/gpu/ranks/collectives.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>

#include "base/text.h"

namespace gpurewind::replay::gpu {

template <typename Function>
void Collectives::Call(const char* name, auto... arguments) const {
  const auto function = reinterpret_cast<Function>(dlsym(library_, name));
  if (function == nullptr) throw std::runtime_error(fmt::format("this NCCL lacks {}", name));
  const ncclResult_t result = function(arguments...);
  if (result == ncclSuccess) return;
  const auto describe =
      reinterpret_cast<decltype(&ncclGetErrorString)>(dlsym(library_, "ncclGetErrorString"));
  throw std::runtime_error(fmt::format("{} failed: {}; NCCL_DEBUG=WARN shows more", name,
                                       describe != nullptr ? describe(result) : "unknown error"));
}

#define CALL_NCCL(name, ...) Call<decltype(&::name)>(#name __VA_OPT__(, ) __VA_ARGS__)

Collectives::Collectives(const Process& process, const RankCollectives& plan, const Gpus& gpus,
                         Buffers& buffers, const Rendezvous& peers, const std::string& library,
                         Time patience)
    : process_(process),
      plan_(plan),
      buffers_(buffers),
      communicators_(process.communicators.size()) {
  if (plan.communicators.empty()) return;
  // Otherwise NCCL connects within the first collectives, which would be timed, and could outlast
  // the deadline.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  library_ = dlopen(library.c_str(), RTLD_NOW);
  if (library_ == nullptr) {
    throw std::runtime_error(
        fmt::format("cannot load NCCL ({}); give its path with --nccl-library", dlerror()));
  }
  // Joining blocks, so all ranks do it in the same order.
  for (const auto& [identity, index] : plan.communicators) {
    const Communicator& recorded = process.communicators[index];
    const std::string name = fmt::format("nccl-id-{:x}", identity);
    gpus.Use(recorded.device);
    ncclUniqueId id{};
    if (recorded.rank == 0) {
      CALL_NCCL(ncclGetUniqueId, &id);
      const Status written = peers.Publish(name, 0, {id.internal, sizeof id.internal});
      if (!written.ok()) throw std::runtime_error(written.message());
    }
    const Result<std::string> bytes = peers.Await(name, 0, patience);
    if (!bytes.ok()) throw std::runtime_error(bytes.status().message());
    bytes->copy(id.internal, sizeof id.internal);
    CALL_NCCL(ncclCommInitRank, &communicators_[index], recorded.size, id, recorded.rank);
  }
}

void Collectives::AddNeeds(BufferNeeds& needs) const {
  for (const auto& [work, calls] : plan_.by_work) {
    for (const NcclCall& call : calls) {
      const int16_t device = process_.communicators[call.communicator].device;
      needs[device].Include(call.buffer_bytes, call.NeedsTwoBuffers());
    }
  }
}

std::span<const NcclCall> Collectives::CallsOf(Index work) const {
  const auto calls = plan_.by_work.find(work);
  if (calls == plan_.by_work.end()) return {};
  return calls->second;
}

// The peers will make this call whatever happens here, so on a full device host memory has to do.
char* Collectives::Borrow(const NcclCall& call, const char* other) {
  const auto borrow = [&](int16_t place) {
    return buffers_.Borrow(place, call.buffer_bytes, reinterpret_cast<uint64_t>(other));
  };
  const int16_t device = process_.communicators[call.communicator].device;
  for (const int16_t place : {device, kNoDevice}) {
    if (borrow(place) == 0) buffers_.AddSpare(place, call.buffer_bytes);
    if (const uint64_t address = borrow(place)) return reinterpret_cast<char*>(address);
  }
  throw std::runtime_error("no room for a collective's " + FormatBytes(call.buffer_bytes));
}

// In place wherever NCCL allows it: a rank's share lies at its position in the whole.
void Collectives::Issue(const NcclCall& call, char* buffer, char* second, CUstream stream) const {
  using Kind = NcclCall::Kind;
  ncclComm_t handle = communicators_[call.communicator];
  const auto share = [&] {
    return buffer + process_.communicators[call.communicator].rank * call.share_bytes;
  };
  const auto count = static_cast<size_t>(call.count);
  const ncclDataType_t type = call.type;
  switch (call.kind) {
    case Kind::kAllReduce:
      return CALL_NCCL(ncclAllReduce, buffer, buffer, count, type, ncclSum, handle, stream);
    case Kind::kReduce:
      return CALL_NCCL(ncclReduce, buffer, buffer, count, type, ncclSum, call.peer, handle, stream);
    case Kind::kBroadcast:
      return CALL_NCCL(ncclBroadcast, buffer, buffer, count, type, call.peer, handle, stream);
    case Kind::kAllGather:
      return CALL_NCCL(ncclAllGather, share(), buffer, count, type, handle, stream);
    case Kind::kReduceScatter:
      return CALL_NCCL(ncclReduceScatter, buffer, share(), count, type, ncclSum, handle, stream);
    case Kind::kAllToAll:
      return CALL_NCCL(ncclAlltoAll, buffer, second, count, type, handle, stream);
    case Kind::kGather:
      return CALL_NCCL(ncclGather, share(), buffer, count, type, call.peer, handle, stream);
    case Kind::kScatter:
      return CALL_NCCL(ncclScatter, buffer, share(), count, type, call.peer, handle, stream);
    case Kind::kSend:
      return CALL_NCCL(ncclSend, buffer, count, type, call.peer, handle, stream);
    case Kind::kRecv:
      return CALL_NCCL(ncclRecv, buffer, count, type, call.peer, handle, stream);
  }
}

std::function<void(CUstream)> Collectives::Prepare(Index work) {
  const std::vector<NcclCall>& calls = plan_.by_work.at(work);
  std::vector<std::pair<char*, char*>> buffers;
  for (const NcclCall& call : calls) {
    char* first = Borrow(call, nullptr);
    buffers.emplace_back(first, call.NeedsTwoBuffers() ? Borrow(call, first) : nullptr);
  }
  return [this, &calls, buffers](CUstream stream) {
    CALL_NCCL(ncclGroupStart);
    for (size_t i = 0; i < calls.size(); ++i) {
      Issue(calls[i], buffers[i].first, buffers[i].second, stream);
    }
    CALL_NCCL(ncclGroupEnd);
  };
}

}  // namespace gpurewind::replay::gpu
