#include "recorder/preload/driver/api.h"

#include "recorder/preload/containers.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::preload {
namespace {

constinit std::atomic<const DriverApi*> loaded_api = nullptr;
constexpr DriverApi kNoDriver;

[[gnu::noinline]] const DriverApi& Load() {
  void* library = LoadedLibrary("libcuda.so.1");
  DriverApi* api = library != nullptr ? NewForever<DriverApi>() : nullptr;
  if (api == nullptr) return kNoDriver;
#define GPUREWIND_FIND(name, version, suffix) \
  FindSymbol(library, "cu" #name suffix, api->name.function);
  GPUREWIND_OWN_DRIVER_CALLS(GPUREWIND_FIND)
#undef GPUREWIND_FIND
  loaded_api = api;
  return *api;
}

}  // namespace

const DriverApi& Driver() {
  const DriverApi* api = loaded_api.load(std::memory_order_acquire);
  return api != nullptr ? *api : Load();
}

}  // namespace gpurewind::preload
