// The way into the driver double: start-up, look-ups, the counts of --stats, the private channel.

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

#include "samples/standin/driver/kernels.h"

namespace gpurewind::standin {
namespace {

std::atomic<bool> started = false;
std::atomic<bool> forked_after_start = false;
thread_local bool per_thread_call = false;

// The counts are kept as the text of a mapped file, so it is complete however the process ends.
class Counts {
 public:
  Counts() {
    if (The<Settings>().stats_folder.empty()) return;
    const std::string pid = std::to_string(getpid());
    std::string text = "{\"pid\": " + pid + ", \"devices\": [";
    for (int device = 0; device < DeviceCount(); ++device) {
      text += (device == 0 ? "\n{\"device\": " : ",\n{\"device\": ") + std::to_string(device);
      for (const char* name : kNames) {
        text += std::string(",\n \"") + name + "\":";
        offsets_.push_back(text.size());
        text += std::string(kWidth - 1, ' ') + '0';
      }
      text += '}';
    }
    Map(The<Settings>().stats_folder + "/" + pid + ".json", text + "]}\n");
  }

  void Add(int device, Counter counter) {
    if (text_ == nullptr) return;
    char* field = text_ + offsets_[device * std::size(kNames) + static_cast<int>(counter)];
    char digits[kWidth + 8];
    std::snprintf(digits, sizeof digits, "%*llu", kWidth, std::strtoull(field, nullptr, 10) + 1);
    std::memcpy(field, digits, kWidth);
  }

 private:
  static constexpr int kWidth = 16;
  static constexpr const char* kNames[] = {"kernels",         "copies",      "memsets",
                                           "graph_launches",  "allocations", "collectives",
                                           "cudnn_executions"};

  // After exec the file is already there, and counting goes on.
  void Map(const std::string& path, const std::string& text) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    const auto size = static_cast<off_t>(text.size());
    void* mapping = MAP_FAILED;
    if (lseek(file, 0, SEEK_END) == size ||
        (ftruncate(file, 0) == 0 && pwrite(file, text.data(), size, 0) == size)) {
      mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (mapping == MAP_FAILED) {
      std::fprintf(stderr, "gpurewind-standin: cannot write %s\n", path.c_str());
    } else {
      text_ = static_cast<char*>(mapping);
    }
    close(file);
  }

  char* text_ = nullptr;
  std::vector<size_t> offsets_;
};

class DriverEnd final : public Channel {
 public:
  void SetObserver(Observer* observer) override { The<Engine>().observer = observer; }
  Observer* GetObserver() override {
    return forked_after_start ? nullptr : The<Engine>().observer.load();
  }

  void CatchUp() override {
    Locked([] { The<Engine>().CatchUp(); });
  }

  void Count(int device, Counter counter) override {
    Locked([&] { standin::Count(device, counter); });
  }

  ContextFacts Describe(CUcontext handle) override {
    ContextFacts facts;
    Locked([&] {
      if (Context* context = Find(handle))
        facts = {HandleOf(context), context->id, context->device};
    });
    return facts;
  }

  uint32_t StreamId(CUcontext context, CUstream stream, bool per_thread) override {
    uint32_t id = 0;
    Locked([&] { id = FindStream(Find(context), stream, per_thread)->id; });
    return id;
  }

  const char* KernelName(CUfunction function) override {
    const char* name = nullptr;
    Locked([&] { name = CodeToLaunch(function, nullptr)->name; });
    return name;
  }

 private:
  static Context* Find(CUcontext handle) {
    return handle == nullptr ? CurrentContextOrNull() : Contexts::Find(handle).get();
  }

  // Returns whether it succeeded.
  static bool Locked(const std::function<void()>& action) try {
    Require(started && !forked_after_start, CUDA_ERROR_NOT_INITIALIZED);
    const std::lock_guard lock(The<Engine>().mutex);
    action();
    return true;
  } catch (const Failure&) {
    return false;
  }
};

struct LogListener {};
using LogListeners = Handles<LogListener, CUlogsCallbackHandle, CUDA_ERROR_INVALID_VALUE>;

bool WorksBeforeStart(std::string_view symbol) {
  return symbol.starts_with("cuGet") || symbol.starts_with("cuLogs") || symbol == "cuInit" ||
         symbol == "cuDriverGetVersion";
}

int Run(const Call& call) try {
  if (WorksBeforeStart(call.symbol)) return call.definition(call.parameters);
  if (!started || forked_after_start) return CUDA_ERROR_NOT_INITIALIZED;
  if (Engine::InHostFunction()) return CUDA_ERROR_NOT_PERMITTED;
  const std::lock_guard lock(The<Engine>().mutex);
  The<Engine>().CatchUp();
  per_thread_call = call.per_thread;
  return call.definition(call.parameters);
} catch (const Failure& failure) {
  return failure.status;
}

const EntryPoint* FindEntryPoint(std::string_view name, int version, bool per_thread) {
  for (const EntryPoint& entry : EntryPoints()) {
    if (entry.per_thread == per_thread && entry.version <= version && entry.name == name) {
      return &entry;
    }
  }
  return per_thread ? FindEntryPoint(name, version, false) : nullptr;
}

}  // namespace

int Enter(const Call& call) {
  Observer* observer = The<DriverEnd>().GetObserver();
  return observer != nullptr ? observer->Around(Layer::kDriver, call, Run) : Run(call);
}

bool CallIsPerThread() { return per_thread_call; }

uint64_t ThreadSerial() {
  static std::atomic<uint64_t> next = 1;
  thread_local const uint64_t serial = next++;
  return serial;
}

void Count(int device, Counter counter) { The<Counts>().Add(device, counter); }

extern "C" Channel* gpurewind_standin_channel() { return &The<DriverEnd>(); }

namespace api {

void Init(unsigned flags) {
  Require(!forked_after_start, CUDA_ERROR_NOT_INITIALIZED);
  RequireValid(flags == 0);
  const std::lock_guard lock(The<Engine>().mutex);
  if (started) return;
  FindDevices();
  Require(DeviceCount() > 0, CUDA_ERROR_NO_DEVICE);
  The<Counts>();
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; });
  started = true;
}

void DriverGetVersion(int* version) { Out(version) = CUDA_VERSION; }

void GetErrorName(CUresult error, const char** name) {
  Out(name) = StatusName(error);
  RequireValid(*name != nullptr);
}

void GetErrorString(CUresult error, const char** text) {
  GetErrorName(error, text);
  // Frameworks and people search logs for these words.
  static constexpr std::pair<CUresult, const char*> kTexts[] = {
      {CUDA_SUCCESS, "no error"},
      {CUDA_ERROR_INVALID_VALUE, "invalid argument"},
      {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
      {CUDA_ERROR_NOT_INITIALIZED, "initialization error"},
      {CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"},
      {CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"},
      {CUDA_ERROR_INVALID_CONTEXT, "invalid device context"},
      {CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"},
      {CUDA_ERROR_NOT_READY, "device not ready"},
      {CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"},
      {CUDA_ERROR_LAUNCH_TIMEOUT, "the launch timed out and was terminated"},
      {CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"},
      {CUDA_ERROR_NOT_SUPPORTED, "operation not supported"},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"}};
  for (const auto& [known, words] : kTexts) {
    if (known == error) *text = words;
  }
}

void GetProcAddress_v2(const char* name, void** address, int version, cuuint64_t flags,
                       CUdriverProcAddressQueryResult* result) {
  Out(address) = nullptr;
  RequireValid(name != nullptr && version <= CUDA_VERSION &&
               flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  if (const EntryPoint* entry = FindEntryPoint(name, version, per_thread)) {
    *address = entry->address;
    SetIfAsked(result, CU_GET_PROC_ADDRESS_SUCCESS);
  } else if (FindEntryPoint(name, CUDA_VERSION, per_thread) != nullptr) {
    SetIfAsked(result, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  } else {
    SetIfAsked(result, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  }
}

void GetProcAddress(const char* name, void** address, int version, cuuint64_t flags) {
  GetProcAddress_v2(name, address, version, flags, nullptr);
  Require(*address != nullptr, CUDA_ERROR_NOT_FOUND);
}

// This driver logs nothing, so a listener is never called.
void LogsRegisterCallback(CUlogsCallback callback, void*, CUlogsCallbackHandle* handle) {
  RequireValid(callback != nullptr);
  SetIfAsked(handle, LogListeners::Add());
}

void LogsUnregisterCallback(CUlogsCallbackHandle handle) { LogListeners::Remove(handle); }

// With no profiler attached, these do nothing on a real device either.
void ProfilerStart() { CurrentContext(); }
void ProfilerStop() { CurrentContext(); }

}  // namespace api
}  // namespace gpurewind::standin
