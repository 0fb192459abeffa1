// Looks symbols up in the ways that a hook on dlsym can break, and prints what it found.
// Usage: lookup_job PLUGIN [DRIVER]
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

namespace {

void UseNewerDriver(const char* path) {
  void* driver = dlopen(path, RTLD_NOW);
  const auto look_up =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));
  void* function = nullptr;
  look_up("cuInit", &function, 14000, 0, nullptr);
  std::printf("unchanged: %d\n", reinterpret_cast<PFN_cuInit_v2000>(function)(0));
  look_up("cuMemFree", &function, 14000, 0, nullptr);
  std::printf("changed: %d\n", reinterpret_cast<int (*)(int, int, int)>(function)(1, 2, 3));
  look_up("cuMemAlloc", &function, 14000, 0, nullptr);
  std::printf("absent: %d\n", function == nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  const bool has_driver = dlsym(RTLD_DEFAULT, "cuInit") != nullptr;
  std::printf("driver: %d, error: %d\n", has_driver, dlerror() != nullptr);
  std::printf("next: %d\n", getpagesize());

  // As Python loads an extension, so that its dependencies are in no global scope.
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  const auto call = [&](const char* name) {
    return reinterpret_cast<int (*)()>(dlsym(plugin, name))();
  };
  std::printf("own dependency: %d\n", call("FindsOwnDependency"));
  std::printf("linked: %d\n", call("CallsLinkedLibrary"));
  const bool has_missing = dlsym(plugin, "ncclAllReduce") != nullptr;
  std::printf("missing: %d, error: %d\n", has_missing, dlerror() != nullptr);
  if (argc > 2) UseNewerDriver(argv[2]);
}
