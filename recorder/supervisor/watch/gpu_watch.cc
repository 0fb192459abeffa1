#include "recorder/supervisor/watch/gpu_watch.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/lists/host_evidence.h"
#include "base/lists/recorder_periods.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

using Detail = EvidenceLog::Detail;

// Memory moves most while a job starts, and a job that does not fit dies then.
constexpr Time kStartingPeriod = 100 * kMillisecond;
constexpr Time kStartingLength = 10 * kSecond;
// NVML takes locks in the driver that the job's calls need too.
constexpr int kPausePerNvmlTime = 20;
constexpr Time kNvmlPatience = 3 * kSecond;
constexpr int kMaxEventsAtOnce = 64;
constexpr unsigned kMaxGpuProcesses = 1024;

// The versioned names are those of nvml.h, and exist from driver 510 on.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define NVML_FUNCTION(name) const decltype(&::name) name = Find<decltype(&::name)>(#name)

struct Nvml {
  template <typename Function>
  Function Find(const char* name) {
    void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr) missing = name;
    return reinterpret_cast<Function>(symbol);
  }

  void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  const char* missing = nullptr;
  NVML_FUNCTION(nvmlErrorString);
  NVML_FUNCTION(nvmlInit_v2);
  NVML_FUNCTION(nvmlDeviceGetCount_v2);
  NVML_FUNCTION(nvmlDeviceGetHandleByIndex_v2);
  NVML_FUNCTION(nvmlDeviceGetUUID);
  NVML_FUNCTION(nvmlDeviceGetMemoryInfo_v2);
  NVML_FUNCTION(nvmlDeviceGetComputeRunningProcesses_v3);
  NVML_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses_v3);
  NVML_FUNCTION(nvmlEventSetCreate);
  NVML_FUNCTION(nvmlDeviceRegisterEvents);
  NVML_FUNCTION(nvmlEventSetWait_v2);
};

enum class Owner { kJob, kOther, kUnknown };

bool SeesTheHostsPids() {
  // The kernel gives its first pid namespace this fixed number.
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/ns/pid", ignored) == "pid:[4026531836]";
}

Owner OwnerOf(pid_t pid) {
  if (pid <= 0) return Owner::kUnknown;
  // In a container NVML may give the host's pid, which here is nobody's, or somebody else's.
  const bool is_that_process =
      SeesTheHostsPids() ? kill(pid, 0) == 0 || errno == EPERM
                         : ReadProcFile(pid, "maps").find("/libcuda.so") != std::string::npos;
  if (!is_that_process) return Owner::kUnknown;
  if (IsBelow(pid, getpid())) return Owner::kJob;
  // One that has just ended has no parent to ask; an MPS server holds memory for its clients.
  const bool has_gone = kill(pid, 0) != 0 && errno == ESRCH;
  return has_gone || ReadProcFile(pid, "comm").starts_with("nvidia-cuda-mps") ? Owner::kUnknown
                                                                              : Owner::kOther;
}

}  // namespace

class GpuWatch::Reader {
 public:
  explicit Reader(EvidenceLog& log) : log_(log) {
    if (nvml_.missing != nullptr) {
      log_.NoteMissing(
          nvml_.library == nullptr
              ? "GPU memory, neighbours and Xid errors: libnvidia-ml.so.1 is missing"
              : fmt::format("GPU memory, neighbours and Xid errors: NVML lacks {}", nvml_.missing));
      return;
    }
    unsigned count = 0;
    constexpr std::string_view kAll = "GPU memory, neighbours and Xid errors";
    if (!Check(nvml_.nvmlInit_v2(), kAll) || !Check(nvml_.nvmlDeviceGetCount_v2(&count), kAll)) {
      return;
    }
    if (!Check(nvml_.nvmlEventSetCreate(&events_), "Xid errors")) events_ = nullptr;
    for (unsigned index = 0; index < count; ++index) AddDevice(index);
  }

  void Read() {
    for (Device& device : devices_) {
      ReadMemory(device);
      ReadHolders(device);
    }
    ReadEvents();
  }

 private:
  struct Device {
    nvmlDevice_t handle;
    std::string uuid;
    std::map<pid_t, Owner> holders;
  };

  bool Check(nvmlReturn_t status, std::string_view what) {
    if (status == NVML_SUCCESS) return true;
    log_.NoteMissing(fmt::format("{}: NVML says: {}", what, nvml_.nvmlErrorString(status)));
    return false;
  }

  void AddDevice(unsigned index) {
    nvmlDevice_t handle = nullptr;
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE] = {};
    const nvmlReturn_t status = nvml_.nvmlDeviceGetHandleByIndex_v2(index, &handle);
    // A scheduler denies a job the cards that are not its own.
    if (status == NVML_ERROR_NO_PERMISSION || !Check(status, "one of the GPUs") ||
        !Check(nvml_.nvmlDeviceGetUUID(handle, uuid, sizeof uuid), "one of the GPUs")) {
      return;
    }
    devices_.push_back({handle, uuid});
    if (events_ != nullptr) {
      Check(nvml_.nvmlDeviceRegisterEvents(handle, nvmlEventTypeXidCriticalError, events_),
            "Xid errors");
    }
  }

  void ReadMemory(const Device& device) {
    nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
    if (!Check(nvml_.nvmlDeviceGetMemoryInfo_v2(device.handle, &memory), "GPU memory")) return;
    log_.Read({host::kDeviceTotal, device.uuid}, static_cast<int64_t>(memory.total),
              Detail::kEveryChange);
    log_.Read({host::kDeviceUsed, device.uuid}, static_cast<int64_t>(memory.used), Detail::kLevel);
  }

  nvmlReturn_t List(decltype(&nvmlDeviceGetComputeRunningProcesses_v3) list, const Device& device,
                    std::map<pid_t, int64_t>& held) {
    unsigned count = kMaxGpuProcesses;
    const nvmlReturn_t status = list(device.handle, &count, listed_.data());
    for (unsigned i = 0; status == NVML_SUCCESS && i < std::min(count, kMaxGpuProcesses); ++i) {
      const auto bytes = static_cast<int64_t>(listed_[i].usedGpuMemory);
      // A process that both computes and draws is in both lists, with its whole memory.
      if (bytes != NVML_VALUE_NOT_AVAILABLE) held[static_cast<pid_t>(listed_[i].pid)] = bytes;
    }
    return status;
  }

  void ReadHolders(Device& device) {
    std::map<pid_t, int64_t> held;
    if (!Check(List(nvml_.nvmlDeviceGetComputeRunningProcesses_v3, device, held),
               "who holds GPU memory")) {
      return;
    }
    List(nvml_.nvmlDeviceGetGraphicsRunningProcesses_v3, device, held);

    for (const auto& [pid, bytes] : held) {
      Owner& owner = device.holders.try_emplace(pid, Owner::kUnknown).first->second;
      if (owner != Owner::kUnknown) continue;
      owner = OwnerOf(pid);
      if (owner != Owner::kOther) continue;
      const std::optional<ProcessStatus> status = StatusOf(pid);
      log_.Observe(schema::Now(), host::kNeighbour, pid, 0, status ? status->name : "");
    }
    int64_t unattributed = 0;
    for (const auto& [pid, owner] : device.holders) {
      const int64_t bytes = held.contains(pid) ? held[pid] : 0;
      if (owner == Owner::kUnknown) {
        unattributed += bytes;
        continue;
      }
      const char* name = owner == Owner::kJob ? host::kDeviceJobProcess : host::kDeviceOtherProcess;
      log_.Read({name, device.uuid, pid}, bytes, Detail::kEveryChange);
    }
    log_.Read({host::kDeviceUnattributed, device.uuid}, unattributed, Detail::kEveryChange);
    std::erase_if(device.holders, [&](const auto& holder) { return !held.contains(holder.first); });
  }

  void ReadEvents() {
    nvmlEventData_t event{};
    for (int i = 0; events_ != nullptr && i < kMaxEventsAtOnce &&
                    nvml_.nvmlEventSetWait_v2(events_, &event, 0) == NVML_SUCCESS;
         ++i) {
      const auto device = std::ranges::find(devices_, event.device, &Device::handle);
      if (event.eventType != nvmlEventTypeXidCriticalError || device == devices_.end()) continue;
      log_.Observe(schema::Now(), host::kXid, 0, static_cast<int64_t>(event.eventData),
                   device->uuid);
    }
  }

  EvidenceLog& log_;
  Nvml nvml_;
  std::vector<Device> devices_;
  nvmlEventSet_t events_ = nullptr;
  std::vector<nvmlProcessInfo_t> listed_{kMaxGpuProcesses};
};

GpuWatch::GpuWatch(const JobView& job, EvidenceLog& log) : job_(job), log_(log) {}

GpuWatch::~GpuWatch() = default;

void GpuWatch::Start() {
  ticker_.Start([this] { return Tick(); });
}

Time GpuWatch::Tick() {
  if (!job_.has_used_cuda()) return kStartingPeriod;
  if (reader_ == nullptr) {
    reader_ = std::make_unique<Reader>(log_);
    opened_at_ = schema::Now();
  }
  const Time start = schema::Now();
  const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  reader_->Read();
  const Time busy = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  return std::max(start - opened_at_ < kStartingLength ? kStartingPeriod : kNvmlPeriod,
                  kPausePerNvmlTime * busy);
}

void GpuWatch::Finish() {
  if (!ticker_.Stop(kNvmlPatience)) log_.NoteMissing("the GPUs' last state: NVML did not answer");
}

}  // namespace gpurewind::recorder
