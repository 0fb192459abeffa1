#include "replay/gpu/exact/loaded_kernels.h"

#include <fmt/format.h>

namespace gpurewind::replay::gpu {
namespace {

// The others are hints about the cache, or name events of the job's own. The engine derives the
// order that those gave from the trace.
constexpr int kKeptAttributes[] = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                   CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                   CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                                   CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   CU_LAUNCH_ATTRIBUTE_PRIORITY,
                                   CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
                                   CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                   CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
                                   CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT};

Status Refused(std::string_view what, CUresult status) {
  if (status == CUDA_SUCCESS) return {};
  return Status::Error(fmt::format("{}: {}", what, DescribeStatus(status)));
}

// Another GPU may get other code from the same image, and the driver reads what that code takes.
bool TakesParameters(CUfunction function, const std::vector<stored::Parameter>& parameters) {
  static const auto describe = GPUREWIND_FIND_CALL(FuncGetParamInfo, 12040);
  for (size_t index = 0;; ++index) {
    size_t offset = 0;
    size_t size = 0;
    const CUresult status = describe.Try(function, index, &offset, &size);
    if (status == CUDA_ERROR_NOT_SUPPORTED) return true;
    if (index == parameters.size()) return status != CUDA_SUCCESS;
    if (status != CUDA_SUCCESS || size != parameters[index].size()) return false;
  }
}

}  // namespace

const Result<CUmodule>& LoadedKernels::LoadModule(int16_t device, uint32_t module) {
  if (const auto known = modules_.find({device, module}); known != modules_.end()) {
    return known->second;
  }
  const auto load = [&]() -> Result<CUmodule> {
    const Content* content = capture_.ImageOf(module);
    if (content == nullptr) return Status::Error("its code is missing from the trace");
    std::string& image = images_[capture_.images.at(module)];
    if (image.empty()) image = content->Join();
    CUmodule handle = nullptr;
    RETURN_IF_ERROR(Refused("this GPU cannot load its code",
                            Cuda().ModuleLoadData.Try(&handle, image.c_str())));
    return handle;
  };
  return modules_.emplace(std::pair(device, module), load()).first->second;
}

Status LoadedKernels::LoadFunction(int16_t device, const CapturedFunction& captured,
                                   CUfunction& handle) {
  const Result<CUmodule>& module = LoadModule(device, captured.module);
  if (!module.ok()) return module.status();
  const std::string name(captured.name);
  RETURN_IF_ERROR(Refused("its code holds no such kernel for this GPU",
                          Cuda().ModuleGetFunction.Try(&handle, *module, name.c_str())));
  if (captured.parameters && !TakesParameters(handle, *captured.parameters)) {
    return Status::Error("it takes other parameters on this GPU");
  }
  return {};
}

// Only what differs is set: the driver refuses to set a cluster size that the code fixes.
Status LoadedKernels::Configure(Function& function, const KernelCommand& kernel) {
  static const auto get = GPUREWIND_FIND_CALL(FuncGetAttribute, 2020);
  static const auto set = GPUREWIND_FIND_CALL(FuncSetAttribute, 9000);
  for (const stored::FunctionSetting& setting : kernel.settings) {
    if (setting.attribute() < 0 || setting.attribute() >= CU_FUNC_ATTRIBUTE_MAX) continue;
    const auto attribute = static_cast<CUfunction_attribute>(setting.attribute());
    const auto [current, is_new] = function.settings.try_emplace(attribute, 0);
    if (is_new) get.Try(&current->second, attribute, function.handle);
    int wanted = setting.value();
    // Jobs often ask for all that their card has, which another card may lack and not need.
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      wanted =
          std::max(current->second,
                   static_cast<int>(std::min<uint32_t>(kernel.launch.shared_bytes(), INT32_MAX)));
    }
    if (current->second == wanted) continue;
    RETURN_IF_ERROR(Refused(
        fmt::format("this GPU refuses {} for its attribute {}", wanted, setting.attribute()),
        set.Try(function.handle, attribute, wanted)));
    current->second = wanted;
  }
  return {};
}

Status LoadedKernels::Load(int16_t device, const KernelCommand& kernel) {
  const auto [entry, is_new] = functions_.try_emplace({device, kernel.function});
  Function& function = entry->second;
  if (is_new) function.status = LoadFunction(device, *kernel.function, function.handle);
  return function.status.ok() ? Configure(function, kernel) : function.status;
}

CUdeviceptr LoadedKernels::AddressOf(int16_t device, const Record<stored::Global>& global) {
  static const auto find = GPUREWIND_FIND_CALL(ModuleGetGlobal, 3020);
  const Result<CUmodule>& module = LoadModule(device, global.value.module_());
  CUdeviceptr address = 0;
  if (module.ok()) find.Try(&address, nullptr, *module, std::string(global.tail).c_str());
  return address;
}

CUresult LoadedKernels::Launch(int16_t device, const KernelCommand& kernel, std::string& arguments,
                               CUstream stream) {
  static const auto launch = GPUREWIND_FIND_CALL(LaunchKernelEx, 11060);
  Function& function = functions_.at({device, kernel.function});
  if (!Configure(function, kernel).ok()) return CUDA_ERROR_INVALID_VALUE;

  std::vector<CUlaunchAttribute> attributes;
  for (const stored::LaunchAttribute& kept : kernel.attributes) {
    if (std::ranges::count(kKeptAttributes, kept.id()) == 0) continue;
    attributes.push_back({.id = static_cast<CUlaunchAttributeID>(kept.id())});
    std::memcpy(&attributes.back().value, kept.value()->Data(), sizeof attributes.back().value);
  }
  const stored::Launch& shape = kernel.launch;
  const CUlaunchConfig config = {shape.grid_x(),       shape.grid_y(),
                                 shape.grid_z(),       shape.block_x(),
                                 shape.block_y(),      shape.block_z(),
                                 shape.shared_bytes(), stream,
                                 attributes.data(),    static_cast<unsigned>(attributes.size())};
  if (!kernel.function->parameters) {
    size_t size = arguments.size();
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments.data(), CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &size, CU_LAUNCH_PARAM_END};
    return launch.Try(&config, function.handle, nullptr, &extra[0]);
  }
  // One by one, because the offsets differ between architectures.
  std::vector<void*> parameters;
  for (const stored::Parameter& parameter : *kernel.function->parameters) {
    parameters.push_back(arguments.data() + parameter.offset());
  }
  return launch.Try(&config, function.handle, parameters.data(), nullptr);
}

}  // namespace gpurewind::replay::gpu
