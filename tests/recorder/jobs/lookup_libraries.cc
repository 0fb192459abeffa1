// The libraries around lookup_job. The build compiles this file once for each.
#include <dlfcn.h>

#include <cstring>

extern "C" {

#if defined(OTHER_PRELOAD)

// If RTLD_NEXT were resolved from the recorder, this would find itself.
int getpagesize() {
  const auto next = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "getpagesize"));
  return next == &getpagesize ? -1 : next() + 1;
}

#elif defined(DEPENDENCY)

int OnlyInDependency() { return 7; }
int ncclGroupEnd() { return 4; }
// NCCL calls its own exports through the dynamic linker.
int ncclGroupStart() { return ncclGroupEnd() + 1; }

#elif defined(NEWER_DRIVER)

static int Init(unsigned /*flags*/) { return 100; }
static int OldFree(unsigned long long /*address*/) { return 0; }
static int NewFree(int a, int b, int c) { return a + b + c; }

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long /*flags*/,
                        void* /*outcome*/) {
  *function = nullptr;
  if (std::strcmp(name, "cuInit") == 0) *function = reinterpret_cast<void*>(&Init);
  if (std::strcmp(name, "cuMemFree") == 0) {
    *function =
        version >= 14000 ? reinterpret_cast<void*>(&NewFree) : reinterpret_cast<void*>(&OldFree);
  }
  return 0;
}

#elif defined(RELEASE)

int cudnnBackendDestroyDescriptor(void* /*descriptor*/) { return RELEASE; }

#elif defined(PACKAGE)

int cudnnBackendDestroyDescriptor(void* descriptor);
int ReleaseInUse() { return cudnnBackendDestroyDescriptor(nullptr); }

#else

int ncclGroupStart();
int FindsOwnDependency() { return dlsym(RTLD_DEFAULT, "OnlyInDependency") != nullptr; }
int CallsLinkedLibrary() { return ncclGroupStart(); }

#endif
}
