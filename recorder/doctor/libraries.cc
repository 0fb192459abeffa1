#include <cuda.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "base/child_process.h"
#include "base/file.h"
#include "base/units.h"
#include "recorder/cupti_search.h"
#include "recorder/doctor/checks.h"
#include "recorder/supervisor/job_environment.h"
#include "recorder/supported.h"

namespace gpurewind::recorder::doctor {
namespace {

// A driver that is not kept loaded takes many seconds to start on eight cards.
constexpr Time kMaxLibraryAnswer = 60 * kSecond;
// cuFuncGetName came with this one.
constexpr int kDriverWithKernelNames = 12030;

// A broken library may crash or hang whoever loads it.
Check InChild(const std::function<Check()>& check) try {
  struct Answer {
    Check::State state;
    char found[2048];
    char remedy[2048];
  };
  const Result<Answer> answer = AskChild<Answer>("the library", kMaxLibraryAnswer, [&] {
    const Check result = check();
    Answer own{result.state};
    result.found.copy(own.found, sizeof own.found - 1);
    result.remedy.copy(own.remedy, sizeof own.remedy - 1);
    return own;
  });
  if (!answer.ok()) {
    return Missing(answer.status().message(),
                   "look at nvidia-smi and dmesg; the node may need a restart");
  }
  return {.state = answer->state, .found = answer->found, .remedy = answer->remedy};
} catch (const std::system_error& error) {
  return Missing(error.what(), "raise ulimit -u and -n");
}

// Calls a function of `library`, and gives `absent` if it has none.
template <typename Function, typename Answer>
Answer CallIn(void* library, const char* name, Answer absent, auto... arguments) {
  auto* function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : absent;
}

#define CUDA(name, ...) CallIn<decltype(name)>(library, #name, CUDA_ERROR_NOT_FOUND, __VA_ARGS__)
#define NVML(name, ...) \
  CallIn<decltype(name)>(library, #name, NVML_ERROR_FUNCTION_NOT_FOUND __VA_OPT__(, ) __VA_ARGS__)

Check AskDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) {
    return Missing(
        "no NVIDIA driver (libcuda.so.1), so only the host's side of a job is recorded",
        "run this on a GPU node; give a container --gpus all (Docker) or --nv (Apptainer)");
  }
  int version = 0;
  CUDA(cuDriverGetVersion, &version);
  const std::string driver =
      fmt::format("driver for CUDA {}.{}", version / 1000, version % 1000 / 10);
  int count = 0;
  CUresult status = CUDA(cuInit, 0U);
  if (status == CUDA_SUCCESS) status = CUDA(cuDeviceGetCount, &count);
  if (status != CUDA_SUCCESS || count == 0) {
    const char* name = "no device";
    if (status != CUDA_SUCCESS) CUDA(cuGetErrorName, status, &name);
    return Missing(fmt::format("{}, which does not start: {}", driver, name),
                   "look at nvidia-smi and CUDA_VISIBLE_DEVICES; under Slurm, ask for --gpus");
  }
  CUdevice device = 0;
  char name[128] = {};
  CUDA(cuDeviceGet, &device, 0);
  CUDA(cuDeviceGetName, name, static_cast<int>(sizeof name - 1), device);
  const std::string found = fmt::format("{}; {} x {}", driver, count, name);
  if (version < kDriverWithKernelNames) {
    return Limited(found + "; this driver cannot give a launch's kernel name",
                   "install a driver for CUDA 12.3 or later");
  }
  if (version / 1000 > std::ranges::max(kCudaMajorVersions)) {
    return Limited(found + "; calls that are newer than the recorder pass through unrecorded",
                   "upgrade gpurewind");
  }
  return Ok(found);
}

Check AskCupti(const PythonFacts& python) {
  if (std::getenv("CUDA_INJECTION64_PATH") != nullptr) {
    return Limited(
        "CUDA_INJECTION64_PATH gives CUPTI to another tool, so device times are estimated",
        "unset it, or run without Nsight");
  }
  const std::string path = CuptiOfJob(python);
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY);
  if (library == nullptr) {
    return Limited(
        "this Python has no CUPTI, so device times are estimated, unless a job's CUDA runtime has "
        "one beside it",
        "pip install nvidia-cuda-cupti (CUDA 13) or nvidia-cuda-cupti-cu12");
  }
  uint32_t version = 0;
  CallIn<decltype(cuptiGetVersion)>(library, "cuptiGetVersion", CUPTI_SUCCESS, &version);
  const std::string found = fmt::format("{}, version {}", path, version);
  if (!CanReadCupti(version)) {
    return Limited(found + ", which the recorder cannot read", "upgrade gpurewind");
  }
  if (CuptiCrashes(version)) {
    return Limited(found + ", which is known to crash, so device times are estimated",
                   "use CUPTI 13.0 Update 1 or later");
  }
  if (CuptiHangsWithGraphs(version)) {
    return Limited(found + ", which is stopped at a job's first graph", "use CUPTI 12.6 or later");
  }
  return Ok(found);
}

Check AskNvml() {
  constexpr char kRemedy[] =
      "install the driver's libnvidia-ml; give a container "
      "NVIDIA_DRIVER_CAPABILITIES=compute,utility";
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (library == nullptr) return Missing("no NVML (libnvidia-ml.so.1)", kRemedy);
  nvmlDevice_t device{};
  nvmlReturn_t status = NVML(nvmlInit_v2);
  if (status == NVML_SUCCESS) status = NVML(nvmlDeviceGetHandleByIndex_v2, 0U, &device);
  if (status != NVML_SUCCESS) {
    const char* unknown = "unknown error";
    return Missing(
        fmt::format("NVML does not start: {}",
                    CallIn<decltype(nvmlErrorString)>(library, "nvmlErrorString", unknown, status)),
        kRemedy);
  }
  nvmlEventSet_t events{};
  status = NVML(nvmlEventSetCreate, &events);
  if (status == NVML_SUCCESS) {
    status = NVML(nvmlDeviceRegisterEvents, device, nvmlEventTypeXidCriticalError, events);
  }
  if (status == NVML_SUCCESS) return Ok("NVML gives memory, processes and Xid errors");
  return Limited("NVML gives memory and processes, but no Xid errors",
                 "after a fault, look for Xid in dmesg");
}

Check LoadPreload() {
  const Result<std::filesystem::path> path = FindPreloadLibrary();
  constexpr char kRemedy[] =
      "install gpurewind again, with bin/ and lib/ side by side, where programs may run";
  if (!path.ok()) return Missing(path.status().message(), kRemedy);
  if (dlopen(path->c_str(), RTLD_NOW) == nullptr) return Missing(dlerror(), kRemedy);
  const char* nvtx = std::getenv("NVTX_INJECTION64_PATH");
  if (nvtx == nullptr || std::string_view(nvtx).ends_with(kPreloadName)) return Ok(*path);
  return Limited("NVTX_INJECTION64_PATH gives the job's NVTX ranges to another tool", "unset it");
}

}  // namespace

Check Preload() { return InChild(LoadPreload); }
Check Driver() { return InChild(AskDriver); }
Check DeviceMemory() { return InChild(AskNvml); }
Check DeviceTimes(const PythonFacts& python) {
  return InChild([&] { return AskCupti(python); });
}

std::string CuptiOfJob(const PythonFacts& python) {
  // One that is preloaded here is preloaded in the job too.
  if (Dl_info place{}; dladdr(dlsym(RTLD_DEFAULT, "cuptiGetVersion"), &place) != 0) {
    return place.dli_fname;
  }
  for (const int major : kCudaMajorVersions) {
    if (python.empty()) break;
    const FixedPath path = CuptiOfPython(python.at("program").c_str(), python.at("version"), major);
    if (path.exists()) return path.text;
  }
  return "";
}

}  // namespace gpurewind::recorder::doctor
