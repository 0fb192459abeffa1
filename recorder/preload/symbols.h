// Asks the dynamic loader about libraries and their symbols, past this library's own hooks.
#pragma once

#include <dlfcn.h>

// musl lacks these. A job may start a program that uses it, and that must still load this library.
#pragma weak dladdr1
#pragma weak dlvsym
// What glibc's pthread_atfork calls. Through that, the reference could not be weak.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak]] int __register_atfork(void (*)(), void (*)(), void (*)(), void* library);

namespace gpurewind::recorder::preload {

// NVIDIA's driver needs glibc, so elsewhere every hook only passes its call on.
inline bool RunsOnGlibc() { return &dlvsym != nullptr; }

inline bool CallInForkedChildren(void (*handler)()) {
  return RunsOnGlibc() && __register_atfork(nullptr, nullptr, handler, nullptr) == 0;
}

using Dlsym = void* (*)(void*, const char*);
Dlsym LibcDlsym();

// dlsym without the hooks. It leaves no error for dlerror.
void* FindSymbol(void* library, const char* name);

template <typename Function>
bool FindSymbol(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(FindSymbol(library, name));
  return function != nullptr;
}

// A handle that keeps a loaded library in memory, or null. It loads nothing.
void* LoadedLibrary(const char* name);
void* LibraryAt(const void* address);

// Its path is empty if no library holds the address.
Dl_info Locate(const void* address);
bool IsOurs(const void* address);

// These never give one of our own exports. `library` may be null.
void* FindIn(void* library, const char* name);
void* FindInAnyLibrary(const char* name);

bool HasVersionThatOthersLack(const void* function, const char* symbol);

}  // namespace gpurewind::recorder::preload
