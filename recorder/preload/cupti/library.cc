#include "recorder/preload/cupti/library.h"

#include <dlfcn.h>

#include <cwchar>

#include "recorder/cupti_search.h"
#include "recorder/preload/driver/api.h"
#include "recorder/preload/recording.h"
#include "recorder/preload/symbols.h"
#include "recorder/supported.h"

namespace gpurewind::recorder::preload {

PER_PROCESS Cupti cupti{};

namespace {

struct Soname {
  Soname(const char* library, int major) {
    std::snprintf(text, sizeof text, "lib%s.so.%d", library, major);
  }

  char text[32];
};

void* Open(const char* path) {
  void* library = path[0] != '\0' ? dlopen(path, RTLD_LAZY) : nullptr;
  if (library == nullptr) dlerror();
  return library;
}

// Neither function needs the GIL.
FixedPath OfThisPython(int major) {
  const wchar_t* (*get_program)() = nullptr;
  const char* (*get_version)() = nullptr;
  if (!FindSymbol(RTLD_DEFAULT, "Py_GetProgramFullPath", get_program) ||
      !FindSymbol(RTLD_DEFAULT, "Py_GetVersion", get_version)) {
    return {};
  }
  const wchar_t* wide = get_program();
  FixedPath program;
  if (wide == nullptr || std::wcstombs(program.text, wide, PATH_MAX) >= PATH_MAX) return {};
  const char* version = get_version();
  return CuptiOfPython(program.text, {version, 2 + std::strspn(version + 2, "0123456789")}, major);
}

// A Python package that comes later brings the wheel's copy, wherever the runtime came from.
void* OpenJobs(int major, void* runtime) {
  if (void* library = Open(OfThisPython(major).text)) return library;
  FixedPath folder;
  if (runtime == nullptr || dlinfo(runtime, RTLD_DI_ORIGIN, folder.text) != 0) return nullptr;
  return Open(CuptiBesideRuntime(folder.text, major).text);
}

void* OpenSystems(int major) {
  if (void* library = Open(Soname("cupti", major).text)) return library;
  const char* toolkit = std::getenv("CUDA_HOME");
  return Open(CuptiUnder(toolkit != nullptr ? toolkit : "/usr/local/cuda",
                         {"/lib64", "/extras/CUPTI/lib64"}, major)
                  .text);
}

void* OpenAnother(bool may_use_systems) {
  for (const int major : kCudaMajorVersions) {
    void* runtime = LoadedLibrary(Soname("cudart", major).text);
    if (runtime == nullptr) continue;
    void* library = OpenJobs(major, runtime);
    return library == nullptr && may_use_systems ? OpenSystems(major) : library;
  }
  int driver_version = 0;
  Driver().DriverGetVersion(&driver_version);
  for (const bool is_systems : {false, true}) {
    for (const int major : kCudaMajorVersions) {
      if (major > driver_version / 1000 || (is_systems && !may_use_systems)) continue;
      if (void* library = is_systems ? OpenSystems(major) : OpenJobs(major, nullptr))
        return library;
    }
  }
  return nullptr;
}

// Such a profiler's calls pass no hook, so the recorder could not give way to it. PyTorch has a
// CUPTI even where it exports none.
bool HasCuptiBuiltIn() {
  return LoadedLibrary("libtorch_cpu.so") != nullptr ||
         FindInAnyLibrary("cuptiSubscribe") != nullptr;
}

}  // namespace

const char* LoadCupti(bool may_use_systems) {
  for (const int major : kCudaMajorVersions) {
    if (cupti.library == nullptr) cupti.library = LoadedLibrary(Soname("cupti", major).text);
  }
  if (cupti.library == nullptr) {
    if (!may_use_systems && HasCuptiBuiltIn()) return "the job has a CUPTI of its own built in";
    cupti.library = OpenAnother(may_use_systems);
  }
  if (cupti.library == nullptr) {
    return may_use_systems ? "libcupti was not found"
                           : "the job has no libcupti; --device-times always tries the system's";
  }
#define GPUREWIND_FIND(name) \
  if (!FindSymbol(cupti.library, "cupti" #name, cupti.name)) return "libcupti lacks cupti" #name;
  GPUREWIND_CUPTI_CALLS(GPUREWIND_FIND)
#undef GPUREWIND_FIND
  return nullptr;
}

void UnloadCupti() {
  if (void* library = std::exchange(cupti, {}).library) dlclose(library);
}

}  // namespace gpurewind::recorder::preload
