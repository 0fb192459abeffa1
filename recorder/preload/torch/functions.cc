#include "recorder/preload/torch/functions.h"

#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload::torch {

constinit Functions functions{};
PER_PROCESS std::atomic<bool> follows_steps = false;

bool FindFunctions() {
  void* library = LoadedLibrary("libtorch_cpu.so");
  const auto find = [&](const char* name, auto& function) {
    return library != nullptr && FindSymbol(library, name, function);
  };
  Functions& to = functions;
  return find("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", to.add_callback) &&
         find("_ZN2at15disableCallbackEm", to.disable_callback) &&
         find("_ZN2at16reenableCallbackEm", to.enable_callback) &&
         find("_ZNK2at14RecordFunction4nameEv", to.name_of) &&
         find("_ZNK2at14RecordFunction7isAsyncEv", to.is_async) &&
         find("_ZN3c108GradMode10is_enabledEv", to.keeps_graph) &&
         (find("_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE", to.uses_autocast) ||
          find("_ZN2at8autocast10is_enabledEv", to.uses_autocast)) &&
         (find("_ZN2at8autocast18get_autocast_dtypeEN3c1010DeviceTypeE", to.autocast_type) ||
          find("_ZN2at8autocast22get_autocast_gpu_dtypeEv", to.autocast_type));
}

}  // namespace gpurewind::recorder::preload::torch
