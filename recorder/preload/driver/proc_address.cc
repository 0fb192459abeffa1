// The route by which NVIDIA's own libraries find the driver.
#include "recorder/preload/driver/call.h"

namespace gpurewind::preload {
namespace {

constexpr cuuint64_t kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
constexpr int kFirstPerThreadVersion = 7000;

struct Candidates {
  bool name_is_hooked = false;
  bool has_per_thread_form = false;
  Hook* best = nullptr;
};

// The driver gives the newest form that is no newer than the version asked for.
Candidates FindCandidates(const char* name, int version, bool per_thread) {
  Candidates found;
  const auto rank = [](const Hook& hook) { return std::pair(hook.per_thread, hook.version); };
  for (Hook* hook : AllHooks()) {
    if (hook->version == 0 || std::strcmp(hook->name, name) != 0) continue;
    found.name_is_hooked = true;
    found.has_per_thread_form |= hook->per_thread;
    if (hook->version > version || (hook->per_thread && !per_thread)) continue;
    if (found.best == nullptr || rank(*hook) > rank(*found.best)) found.best = hook;
  }
  return found;
}

CUresult GetProcAddress(const auto& call, const char* name, void** function, int version,
                        cuuint64_t flags, auto... outcome) {
  const CUresult status = call.real(name, function, version, flags, outcome...);
  if (status != CUDA_SUCCESS || name == nullptr || function == nullptr || *function == nullptr) {
    return status;
  }
  const bool per_thread = (flags & kPerThread) != 0;
  const Candidates found = FindCandidates(name, version, per_thread);
  if (!found.name_is_hooked) return status;

  const auto is_what_the_driver_gave = [&](const Hook* hook) {
    void* same = nullptr;
    CUdriverProcAddressQueryResult ignored{};
    return hook != nullptr &&
           call.real(name, &same, hook->version, hook->per_thread ? kPerThread : 0,
                     (static_cast<void>(outcome), &ignored)...) == CUDA_SUCCESS &&
           same == *function;
  };
  // Beyond our headers a signature may have changed, so only the very same function is wrapped.
  Hook* hook = found.best;
  const bool is_certain = hook != nullptr && version <= CUDA_VERSION &&
                          hook->per_thread == (per_thread && found.has_per_thread_form);
  if (!is_certain && !is_what_the_driver_gave(hook)) {
    hook = FindCandidates(name, std::max(version, kFirstPerThreadVersion), per_thread).best;
    if (!is_what_the_driver_gave(hook)) hook = nullptr;
  }
  if (hook != nullptr) {
    *function = Substitute(*hook, *function, call.caller);
  } else {
    NoteUnknownEntryPoint(name, version);
  }
  return status;
}

struct LookupLayer : PlainLayer {
  static constexpr CUresult kMissing = DriverLayer::kMissing;
  static bool IsOwner(std::string_view file_name) { return DriverLayer::IsOwner(file_name); }
};

}  // namespace

GPUREWIND_HOOK(cuGetProcAddress, PFN_cuGetProcAddress_v11030, LookupLayer, GetProcAddress,
               "cuGetProcAddress", 11030)
GPUREWIND_HOOK(cuGetProcAddress_v2, PFN_cuGetProcAddress_v12000, LookupLayer, GetProcAddress,
               "cuGetProcAddress", 12000)

}  // namespace gpurewind::preload
