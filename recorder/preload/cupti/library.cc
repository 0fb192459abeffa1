#include "recorder/preload/cupti/library.h"

#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "recorder/preload/driver/api.h"
#include "recorder/preload/symbols.h"
#include "recorder/supported.h"

namespace gpurewind::preload {
namespace {

struct Soname {
  Soname(const char* library, int major) {
    std::snprintf(text, sizeof text, "lib%s.so.%d", library, major);
  }

  char text[32];
};

void* Open(const char* folder, const char* subfolder, int major) {
  char path[PATH_MAX + 64];
  std::snprintf(path, sizeof path, "%s%s%s", folder, subfolder, Soname("cupti", major).text);
  void* library = dlopen(path, RTLD_LAZY);
  if (library == nullptr) dlerror();
  return library;
}

void* OpenBeside(void* runtime, int major) {
  char folder[PATH_MAX];
  if (dlinfo(runtime, RTLD_DI_ORIGIN, folder) != 0) return nullptr;
  // As conda and CUDA 13's wheels, CUDA 12's wheels, and the toolkit lay it out.
  for (const char* subfolder : {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/"}) {
    if (void* library = Open(folder, subfolder, major)) return library;
  }
  return nullptr;
}

void* OpenSystems(int major) {
  if (void* library = Open("", "", major)) return library;
  const char* toolkit = std::getenv("CUDA_HOME");
  if (toolkit == nullptr) toolkit = "/usr/local/cuda";
  if (void* library = Open(toolkit, "/lib64/", major)) return library;
  return Open(toolkit, "/extras/CUPTI/lib64/", major);
}

}  // namespace

void* LoadCupti() {
  for (const int major : kCudaMajorVersions) {
    if (void* library = LoadedLibrary(Soname("cupti", major).text)) return library;
  }
  for (const int major : kCudaMajorVersions) {
    void* runtime = LoadedLibrary(Soname("cudart", major).text);
    if (runtime == nullptr) continue;
    void* library = OpenBeside(runtime, major);
    return library != nullptr ? library : OpenSystems(major);
  }
  int driver_version = 0;
  Driver().DriverGetVersion(&driver_version);
  for (const int major : kCudaMajorVersions) {
    if (void* library = major <= driver_version / 1000 ? OpenSystems(major) : nullptr) {
      return library;
    }
  }
  return nullptr;
}

}  // namespace gpurewind::preload
