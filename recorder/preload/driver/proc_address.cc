// The route by which NVIDIA's own libraries find the driver.
#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr cuuint64_t kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
constexpr int kFirstPerThreadVersion = 7000;

bool IsFormOf(const Hook& hook, const char* name) {
  return hook.version != 0 && std::strcmp(hook.name, name) == 0;
}

// A version says too little: CUDA 13.2 gave cuLaunchHostFunc another argument under 13.1's number.
// So a hook serves only the very function that it was written for. `look_up` asks the driver again.
Hook* HookFor(const char* name, void* function, int version, bool per_thread, const auto& look_up) {
  // NVIDIA's driver gives its exported functions, whose symbols tell their forms.
  const Dl_info place = Locate(function);
  const char* symbol = place.dli_saddr == function ? place.dli_sname : "";
  const bool is_named = std::string_view(symbol).starts_with(name);
  const auto rank = [](const Hook& hook) { return std::pair(hook.per_thread, hook.version); };
  Hook* best = nullptr;
  for (Hook* hook : AllHooks()) {
    if (!IsFormOf(*hook, name)) continue;
    if (is_named && std::strcmp(hook->symbol, symbol) == 0) return hook;
    if (is_named || hook->version > std::max(version, kFirstPerThreadVersion) ||
        (hook->per_thread && !per_thread) || (best != nullptr && rank(*hook) < rank(*best))) {
      continue;
    }
    if (look_up(*hook) == function) best = hook;
  }
  return best;
}

CUresult GetProcAddress(const auto& call, const char* name, void** function, int version,
                        cuuint64_t flags, auto... outcome) {
  const CUresult status = call.real(name, function, version, flags, outcome...);
  if (status != CUDA_SUCCESS || name == nullptr || function == nullptr || *function == nullptr ||
      std::ranges::none_of(AllHooks(), [&](const Hook* hook) { return IsFormOf(*hook, name); })) {
    return status;
  }
  const auto look_up = [&](const Hook& hook) {
    void* found = nullptr;
    CUdriverProcAddressQueryResult ignored{};
    call.real(name, &found, hook.version, hook.per_thread ? kPerThread : 0,
              (static_cast<void>(outcome), &ignored)...);
    return found;
  };
  if (Hook* hook = HookFor(name, *function, version, (flags & kPerThread) != 0, look_up)) {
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

}  // namespace gpurewind::recorder::preload
