// The NCCL double: groups and operations. A group launches one kernel for each communicator, which
// holds its stream until the peers have arrived.

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "standin/nccl/communicator.h"

namespace gpurewind::standin {
namespace {

struct Kernel {
  CommunicatorPtr communicator;
  std::vector<Task> tasks;
  std::vector<CUstream> streams;
  bool captured = false;  // then it is never freed, since the graph may run at any time
  bool running = false;
};

struct Group {
  int depth = 0;
  std::vector<Kernel> kernels;
  std::vector<std::function<bool()>> awaited;
};

// A plain pointer, because exit handlers use it after thread-local objects have been destroyed.
thread_local Group* open_group = nullptr;

Nanoseconds Poll(void* state, Nanoseconds start) {
  auto* kernel = static_cast<Kernel*>(state);
  Exchange& exchange = *kernel->communicator->exchange;
  Nanoseconds end = start;
  for (Task& task : kernel->tasks) {
    if (!kernel->running) exchange.Begin(task);
    if (!kernel->communicator->aborted) exchange.Advance(task, start);
    end = std::max(end, task.end);
  }
  if (kernel->communicator->aborted) end = Now();
  kernel->running = end == kNever;
  if (!kernel->running && !kernel->captured) delete kernel;
  return end;
}

// Named as the real library names its kernels, after the first task.
std::string KernelName(const Task& task) {
  constexpr const char* kKinds[] = {"AllReduce", "Reduce", "ReduceScatter", "Broadcast",
                                    "AllGather"};
  constexpr const char* kTypes[] = {"u8",  "u8",  "u32", "u32", "u64",
                                    "u64", "f16", "f32", "f64", "bf16"};
  if (task.kind > Task::kAllGather) return "ncclDevKernel_SendRecv";
  std::string name = std::string("ncclDevKernel_") + kKinds[task.kind];
  if (task.kind <= Task::kReduceScatter) name += std::string("_Sum_") + kTypes[task.type];
  return name + "_RING_LL";
}

void Order(CUstream earlier, CUevent event, CUstream later) {
  DRIVER(cuEventRecord, 2000)(event, earlier);
  DRIVER(cuStreamWaitEvent, 3020)(later, event, 0);
}

void Launch(Kernel kernel) {
  const CommunicatorPtr communicator = kernel.communicator;
  const ContextScope scope(communicator->context);
  CUstream stream = kernel.streams[0];
  const std::vector<CUstream> others(kernel.streams.begin() + 1, kernel.streams.end());
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  DRIVER(cuStreamIsCapturing, 10000)(stream, &status);
  const bool captured = kernel.captured = status != CU_STREAM_CAPTURE_STATUS_NONE;

  if (!captured && stream != communicator->last_stream) {
    DRIVER(cuStreamWaitEvent, 3020)(stream, communicator->last_kernel, 0);
  }
  for (CUstream other : others) Order(other, communicator->between_streams, stream);
  const std::string name = KernelName(kernel.tasks[0]);
  LaunchHostKernel(name, stream, {Poll, new Kernel(std::move(kernel))});
  for (CUstream other : others) Order(stream, communicator->between_streams, other);
  if (!captured) {
    DRIVER(cuEventRecord, 2000)(communicator->last_kernel, stream);
    communicator->last_stream = stream;
  }
}

void CheckBuffers(const Task& task, int rank) {
  const bool root = rank == task.peer;
  const bool reads = task.kind != Task::kRecv &&
                     (root || (task.kind != Task::kBroadcast && task.kind != Task::kScatter));
  const bool writes = task.kind != Task::kSend &&
                      (root || (task.kind != Task::kReduce && task.kind != Task::kGather));
  Require((task.input != nullptr || !reads) && (task.output != nullptr || !writes),
          ncclInvalidArgument);
}

void Submit(ncclComm_t handle, CUstream stream, Task task) {
  const CommunicatorPtr communicator = Communicators::Get(handle);
  Require(task.type < ncclNumTypes && task.reduction < ncclNumOps && task.peer >= 0 &&
              task.peer < communicator->ranks,
          ncclInvalidArgument);
  if (task.kind <= Task::kReduceScatter && task.type > ncclBfloat16) {
    throw Failure{Unimplemented("reducing 8-bit floats", ncclInvalidArgument)};
  }
  if (task.count > 0) CheckBuffers(task, communicator->rank);
  DriverChannel().Count(communicator->device, Counter::kCollectives);
  if (task.count == 0) return;
  if (communicator->ranks == 1 && task.kind < Task::kSend) {
    if (task.input == task.output) return;
    const ContextScope scope(communicator->context);
    DRIVER(cuMemcpyAsync, 4000)(Address(task.output), Address(task.input), task.bytes(), stream);
    return;
  }

  task.input_contents = DriverChannel().ContentsAt(task.input);
  task.output_contents = DriverChannel().ContentsAt(task.output);
  StartGroup();
  std::vector<Kernel>& kernels = open_group->kernels;
  const auto found = std::ranges::find(kernels, communicator, &Kernel::communicator);
  Kernel& kernel = found != kernels.end() ? *found : kernels.emplace_back(communicator);
  kernel.tasks.push_back(task);
  if (std::ranges::count(kernel.streams, stream) == 0) kernel.streams.push_back(stream);
  EndGroup();
}

}  // namespace

void StartGroup() {
  if (open_group == nullptr) open_group = new Group;
  ++open_group->depth;
}

void EndGroup() {
  Require(open_group != nullptr, ncclInvalidUsage);
  if (--open_group->depth > 0) return;
  const std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
  for (int microseconds = 100;; microseconds = std::min(2 * microseconds, 10'000)) {
    std::erase_if(group->awaited, [](const auto& done) { return done(); });
    if (group->awaited.empty()) break;
    usleep(microseconds);
  }
  for (Kernel& kernel : group->kernels) Launch(std::move(kernel));
}

void AwaitPeers(std::function<bool()> done) {
  StartGroup();
  open_group->awaited.push_back(std::move(done));
  EndGroup();
}

namespace api {

void GroupStart() { StartGroup(); }

void GroupEnd() { EndGroup(); }

void AllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kAllReduce, input, output, count, type, 0, reduction});
}

void Reduce(const void* input, void* output, size_t count, ncclDataType_t type,
            ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kReduce, input, output, count, type, root, reduction});
}

void ReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                   ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kReduceScatter, input, output, count, type, 0, reduction});
}

void Broadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
               ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kBroadcast, input, output, count, type, root});
}

void Bcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
           cudaStream_t stream) {
  Broadcast(buffer, buffer, count, type, root, handle, stream);
}

void AllGather(const void* input, void* output, size_t count, ncclDataType_t type,
               ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kAllGather, input, output, count, type});
}

void AlltoAll(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t handle,
              cudaStream_t stream) {
  Submit(handle, stream, {Task::kAllToAll, input, output, count, type});
}

void Gather(const void* input, void* output, size_t count, ncclDataType_t type, int root,
            ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kGather, input, output, count, type, root});
}

void Scatter(const void* input, void* output, size_t count, ncclDataType_t type, int root,
             ncclComm_t handle, cudaStream_t stream) {
  Submit(handle, stream, {Task::kScatter, input, output, count, type, root});
}

void Send(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
          cudaStream_t stream) {
  Submit(handle, stream, {Task::kSend, input, nullptr, count, type, peer});
}

void Recv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
          cudaStream_t stream) {
  Submit(handle, stream, {Task::kRecv, nullptr, output, count, type, peer});
}

}  // namespace api
}  // namespace gpurewind::standin
