#include "recorder/preload/driver/api.h"

#include "recorder/preload/containers.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload {

constinit std::atomic<const DriverApi*> loaded_driver = nullptr;

const DriverApi& LoadDriver() {
  static constexpr DriverApi kNoDriver;
  void* library = LoadedLibrary("libcuda.so.1");
  DriverApi* api = library != nullptr ? NewForever<DriverApi>() : nullptr;
  if (api == nullptr) return kNoDriver;
#define GPUREWIND_FIND(name, version, suffix) \
  FindSymbol(library, "cu" #name suffix, api->name.function);
  GPUREWIND_OWN_DRIVER_CALLS(GPUREWIND_FIND)
#undef GPUREWIND_FIND
  loaded_driver = api;
  return *api;
}

}  // namespace gpurewind::recorder::preload
