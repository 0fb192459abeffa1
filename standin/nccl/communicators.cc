// The NCCL double: making and ending communicators. One that is asked not to block, blocks.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "standin/nccl/communicator.h"

namespace gpurewind::standin {
namespace {

constexpr int kMaxRanks = 256;

// NCCL_HOSTID lets two ranks on one device pass for two machines.
Exchange::Greeting Greet(int device) {
  int bus = 0;
  DRIVER(cuDeviceGetAttribute, 2000)(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
  const char* host = std::getenv("NCCL_HOSTID");
  return {bus,
          The<Settings>().machine ^ std::hash<std::string_view>()(host != nullptr ? host : "")};
}

CommunicatorPtr Join(std::string name, int ranks, int rank, CUcontext context) {
  Require(rank >= 0 && rank < ranks && ranks <= kMaxRanks, ncclInvalidArgument);
  const ContextScope scope(context);
  auto joining = std::make_shared<Communicator>();
  joining->name = std::move(name);
  joining->ranks = ranks;
  joining->rank = rank;
  joining->device = CurrentDevice();
  joining->context = context;
  DRIVER(cuEventCreate, 2000)(&joining->last_kernel, CU_EVENT_DISABLE_TIMING);
  DRIVER(cuEventCreate, 2000)(&joining->between_streams, CU_EVENT_DISABLE_TIMING);
  joining->exchange.emplace(joining->name, ranks, rank, Greet(joining->device));
  return joining;
}

bool AllJoined(Communicator& communicator) {
  const std::vector<Exchange::Greeting> greetings = communicator.exchange->Greetings();
  std::set<std::pair<int, uint64_t>> devices;
  for (const auto [card, host] : greetings) devices.emplace(card, host);
  if (devices.size() < greetings.size()) {
    std::fputs("gpurewind-standin: Duplicate GPU detected: two NCCL ranks share a device\n",
               stderr);
    throw Failure{ncclInvalidUsage};
  }
  return !greetings.empty();
}

void JoinById(ncclComm_t* handle, int ranks, const ncclUniqueId& id, int rank, CUcontext context) {
  const std::string name(id.internal, strnlen(id.internal, sizeof id.internal));
  Require(handle != nullptr && !name.empty() &&
              name.find_first_not_of("0123456789-") == std::string::npos,
          ncclInvalidArgument);
  const CommunicatorPtr communicator = Join(name, ranks, rank, context);
  *handle = Communicators::Add(communicator);
  AwaitPeers([communicator] { return AllJoined(*communicator); });
}

// Ranks of one colour are ordered by key, and then as in the parent.
CommunicatorPtr JoinColour(const Communicator& parent, uint64_t number,
                           const std::vector<Exchange::SplitWish>& wishes) {
  const Exchange::SplitWish own = wishes[parent.rank];
  int ranks = 0;
  int rank = 0;
  for (int other = 0; other < parent.ranks; ++other) {
    if (wishes[other].colour != own.colour) continue;
    ++ranks;
    rank += std::pair(wishes[other].key, other) < std::pair(own.key, parent.rank);
  }
  return Join(parent.name + "-" + std::to_string(number) + "-" + std::to_string(own.colour), ranks,
              rank, parent.context);
}

}  // namespace

int Enter(const Call& call) { return RunDefinition(call, ncclUnhandledCudaError); }

extern "C" const char* ncclGetErrorString(ncclResult_t result) {
  // In the order of ncclResult_t.
  constexpr const char* kTexts[] = {"no error",
                                    "unhandled cuda error",
                                    "unhandled system error",
                                    "internal error",
                                    "invalid argument",
                                    "invalid usage",
                                    "remote process exited or there was a network error",
                                    "NCCL operation in progress"};
  return result < std::size(kTexts) ? kTexts[result] : "unknown result code";
}

extern "C" const char* ncclGetLastError(ncclComm_t) { return ""; }

namespace api {

void GetVersion(int* version) { SetIfAsked(version, NCCL_VERSION_CODE); }

void GetUniqueId(ncclUniqueId* id) {
  Require(id != nullptr, ncclInvalidArgument);
  *id = {};
  (std::to_string(getpid()) + "-" + std::to_string(Now())).copy(id->internal, sizeof id->internal);
}

void CommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  JoinById(handle, ranks, id, rank, UseContext());
}

void CommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank, ncclConfig_t*) {
  CommInitRank(handle, ranks, id, rank);
}

void CommInitRankScalable(ncclComm_t* handle, int ranks, int rank, int id_count, ncclUniqueId* ids,
                          ncclConfig_t*) {
  Require(id_count > 0 && ids != nullptr, ncclInvalidArgument);
  CommInitRank(handle, ranks, ids[0], rank);
}

void CommInitAll(ncclComm_t* handles, int ranks, const int* devices) {
  Require(handles != nullptr && ranks > 0, ncclInvalidArgument);
  ncclUniqueId id;
  GetUniqueId(&id);
  std::vector<CommunicatorPtr> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    all.push_back(Join(id.internal, ranks, rank, PrimaryContext(devices ? devices[rank] : rank)));
  }
  AllJoined(*all[0]);
  std::ranges::transform(all, handles, [](const auto& one) { return Communicators::Add(one); });
}

void CommSplit(ncclComm_t parent_handle, int colour, int key, ncclComm_t* handle, ncclConfig_t*) {
  const CommunicatorPtr parent = Communicators::Get(parent_handle);
  Require(handle != nullptr, ncclInvalidArgument);
  *handle = nullptr;
  const uint64_t number = ++parent->splits;
  parent->exchange->PostSplit(number, {colour, key});
  AwaitPeers([=, child = CommunicatorPtr()]() mutable {
    Require(!parent->aborted, ncclInvalidUsage);
    if (child == nullptr) {
      const std::vector<Exchange::SplitWish> wishes = parent->exchange->SplitWishes(number);
      if (wishes.empty() || colour == NCCL_SPLIT_NOCOLOR) return !wishes.empty();
      child = JoinColour(*parent, number, wishes);
      *handle = Communicators::Add(child);
    }
    return AllJoined(*child);
  });
}

void CommFinalize(ncclComm_t handle) {
  DRIVER(cuEventSynchronize, 2000)(Communicators::Get(handle)->last_kernel);
}

void CommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return;
  const CommunicatorPtr communicator = Communicators::Remove(handle);
  if (!communicator->aborted) DRIVER(cuEventSynchronize, 2000).Try(communicator->last_kernel);
  DRIVER(cuEventDestroy, 4000).Try(communicator->last_kernel);
  DRIVER(cuEventDestroy, 4000).Try(communicator->between_streams);
}

// This rank's kernels end. Its peers are not told.
void CommAbort(ncclComm_t handle) {
  if (handle != nullptr) Communicators::Get(handle)->aborted = true;
  CommDestroy(handle);
}

void CommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  Communicators::Get(handle);
  SetIfAsked(error, ncclSuccess);
}

void CommCount(ncclComm_t handle, int* ranks) {
  SetIfAsked(ranks, Communicators::Get(handle)->ranks);
}

void CommUserRank(ncclComm_t handle, int* rank) {
  SetIfAsked(rank, Communicators::Get(handle)->rank);
}

void CommCuDevice(ncclComm_t handle, int* device) {
  SetIfAsked(device, Communicators::Get(handle)->device);
}

// Registering a buffer is only an optimisation.
void CommRegister(ncclComm_t handle, void* buffer, size_t, void** registration) {
  Communicators::Get(handle);
  SetIfAsked(registration, buffer);
}

void CommDeregister(ncclComm_t handle, void*) { Communicators::Get(handle); }

void MemAlloc(void** pointer, size_t bytes) {
  UseContext();
  DRIVER(cuMemAlloc, 3020)(reinterpret_cast<CUdeviceptr*>(pointer), bytes);
}

void MemFree(void* pointer) { DRIVER(cuMemFree, 3020)(Address(pointer)); }

}  // namespace api
}  // namespace gpurewind::standin
