// Kernel launches and host functions.

#include <cstring>
#include <string_view>
#include <utility>

#include "standin/driver/graph.h"
#include "standin/driver/memory.h"
#include "standin/driver/torch/aten.h"

namespace gpurewind::standin {
namespace {

void CopyArguments(const KernelCode& code, KernelLaunch& launch) {
  void** given = std::exchange(launch.parameters.kernelParams, nullptr);
  void** extra = std::exchange(launch.parameters.extra, nullptr);
  RequireValid(given == nullptr || extra == nullptr);
  if (!code.parameters || code.parameters->empty()) return;

  const char* buffer = nullptr;
  size_t buffer_bytes = 0;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) buffer_bytes = *static_cast<size_t*>(extra[1]);
  }
  launch.argument_bytes.resize(code.parameters->back().offset + code.parameters->back().bytes);
  RequireValid(given != nullptr ||
               (buffer != nullptr && buffer_bytes >= launch.argument_bytes.size()));
  for (const auto [offset, bytes] : *code.parameters) {
    const void* value = given != nullptr ? *given++ : buffer + offset;
    RequireValid(value != nullptr);
    launch.arguments.push_back(std::memcpy(&launch.argument_bytes[offset], value, bytes));
  }
  launch.parameters.kernelParams = launch.arguments.data();
}

// The kernel faults if an argument points at device addresses that are unmapped when it ends.
std::function<CUresult()> PointerCheck(const KernelCode& code, const KernelLaunch& launch) {
  std::vector<CUdeviceptr> words;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    if ((*code.parameters)[i].bytes == sizeof(CUdeviceptr)) {
      words.push_back(ValueAt<CUdeviceptr>(launch.arguments[i]));
    }
  }
  return [words = std::move(words)] {
    for (CUdeviceptr word : words) {
      // A pointer just past the end of an allocation is in order.
      if (Dangling(word) && !Mapped(word - 1)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return CUDA_SUCCESS;
  };
}

// `given` are the caller's arguments, of which there is no copy if their sizes are unknown.
std::function<CUresult()> EffectOf(KernelCode& code, const std::shared_ptr<KernelLaunch>& launch,
                                   void** given) {
  if (HostBuild build = FindHostBuild(code)) {
    return [build = std::move(build), launch] { return build(*launch); };
  }
  void** arguments = launch->arguments.empty() ? given : launch->arguments.data();
  Effect computed = EffectOnBlocks(code, arguments, launch->parameters);
  if (launch->arguments.empty()) return computed;
  return computed ? Together({PointerCheck(code, *launch), computed}) : PointerCheck(code, *launch);
}

// A timer's start and end, as one 16-byte store.
void WriteStampsAt(CUdeviceptr address, Work& work) {
  work.effect = [address] {
    if (!Mapped(address)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return address % 16 == 0 ? CUDA_SUCCESS : CUDA_ERROR_MISALIGNED_ADDRESS;
  };
  work.stamps = reinterpret_cast<uint64_t*>(address);
  work.host_visible = true;
}

// The kernel behind torch.cuda._sleep(cycles).
bool IsPyTorchSleep(std::string_view name) {
  return name.starts_with("_ZN2at4cuda") && name.ends_with("11spin_kernelEl");
}

void LaunchKernelOn(CUstream handle, const CUDA_KERNEL_NODE_PARAMS& parameters) {
  CurrentContext();
  const StreamPtr stream = GetStream(handle);
  static const bool blocks = [] {
    const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
    return value != nullptr && std::string_view(value) == "1";
  }();
  const OperationPtr operation = Submit(*stream, KernelCommand(parameters, stream->context));
  if (blocks) Await(operation);
}

}  // namespace

Command KernelCommand(const CUDA_KERNEL_NODE_PARAMS& parameters, Context* context) {
  const CodePtr code = CodeToLaunch(
      parameters.func ? parameters.func : reinterpret_cast<CUfunction>(parameters.kern), context);
  const std::array grid = {parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ};
  const std::array block = {parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ};
  const double blocks = 1.0 * grid[0] * grid[1] * grid[2];
  const double threads = 1.0 * block[0] * block[1] * block[2];
  const unsigned shared_limit =
      KernelAttribute(*code, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  RequireValid(blocks > 0 && grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535 &&
               threads > 0 && threads <= 1024 && block[2] <= 64 &&
               parameters.sharedMemBytes <= shared_limit);

  auto launch = std::make_shared<KernelLaunch>(parameters);
  CopyArguments(*code, *launch);
  Work work;
  work.activity = {.kind = Activity::kKernel,
                   .name = code->name,
                   .grid = grid,
                   .block = block,
                   .shared_bytes = parameters.sharedMemBytes};
  work.duration = TimeFor(blocks * threads * kBytesPerThread, kDeviceBytesPerNanosecond);
  switch (code->behaviour) {
    case KernelCode::kByGrid:
      if (IsPyTorchSleep(code->name) && parameters.kernelParams != nullptr) {
        work.duration =
            TimeFor(ValueAt<uint64_t>(parameters.kernelParams[0]), kClockKilohertz / 1e6);
      }
      work.effect = EffectOf(*code, launch, parameters.kernelParams);
      break;
    case KernelCode::kTimer:
      work.duration = std::min(ValueAt<uint64_t>(launch->arguments[0]), uint64_t{1} << 52);
      if (code->writes_stamps) WriteStampsAt(ValueAt<CUdeviceptr>(launch->arguments[1]), work);
      break;
    case KernelCode::kHostKernel:
      work.find_end = [kernel = ValueAt<HostKernel>(launch->arguments[0])](Nanoseconds start) {
        return kernel.poll(kernel.state, start);
      };
      break;
    case KernelCode::kTrap:
      work.effect = [] { return CUDA_ERROR_LAUNCH_FAILED; };
      work.host_visible = true;
      break;
  }
  return {CU_GRAPH_NODE_TYPE_KERNEL, std::move(work), std::move(launch)};
}

Command HostCommand(const CUDA_HOST_NODE_PARAMS& parameters) {
  RequireValid(parameters.fn != nullptr);
  Work work;
  work.host_function = [parameters](CUresult fault) {
    if (fault == CUDA_SUCCESS) parameters.fn(parameters.userData);
  };
  return {CU_GRAPH_NODE_TYPE_HOST, std::move(work), parameters};
}

namespace api {

void LaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  CUstream stream, void** arguments, void** extra) {
  LaunchKernelOn(stream, {function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          arguments, extra});
}

void LaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream, void** arguments) {
  LaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
               arguments, nullptr);
}

void LaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                    void** extra) {
  RequireValid(Out(config).numAttrs == 0 || config->attrs != nullptr);
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
        attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
      throw Failure{Unimplemented("an event as a launch attribute", CUDA_ERROR_NOT_SUPPORTED)};
    }
  }
  LaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
               config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream,
               arguments, extra);
}

void LaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  Submit(*GetStream(stream), HostCommand({function, data}));
}

void StreamAddCallback(CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  const StreamPtr stream = GetStream(handle);
  RequireValid(callback != nullptr && flags == 0);
  RefuseIfCapturing(*stream);
  Submit(*stream,
         {.work = {.host_function = [=](CUresult fault) { callback(handle, fault, data); }}});
}

}  // namespace api
}  // namespace gpurewind::standin
