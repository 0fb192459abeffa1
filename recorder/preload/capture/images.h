// Code images. A job loads far more than it runs, so an image is stored at its first use.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload::capture {

struct Module;

// `is_preserved` says that the image stays where it is until the handle is unloaded.
void NoteImage(const void* handle, const void* image, bool is_preserved);
void NoteImageFile(const void* handle, const char* path);
// A module's function, a library's kernel or module, or a kernel's function.
void NotePart(const void* part, const void* whole);

// Of any of those handles. Null if its load was not seen.
Module* ModuleOf(const void* handle);
// Gives the module's id, or 0 if it could not be stored.
uint32_t Store(Module& module);

void LoadModule(DriverCall& /*call*/, CUmodule* module, const void* image, auto... /*options*/) {
  NoteImage(*module, image, false);
}

void LoadLibrary(DriverCall& call, CUlibrary* library, const void* image, CUjit_option*, void**,
                 unsigned, const CUlibraryOption* options, void** values, unsigned count);

void LoadFile(DriverCall& /*call*/, auto* handle, const char* path, auto... /*options*/) {
  NoteImageFile(*handle, path);
}

void GetPart(DriverCall& /*call*/, auto* part, const void* whole, auto... /*name*/) {
  NotePart(*part, whole);
}

void GetGlobal(DriverCall& call, const CUdeviceptr* address, const size_t* bytes, CUmodule module,
               const char* name);
void GetGlobal(DriverCall& call, const CUdeviceptr* address, const size_t* bytes, CUlibrary library,
               const char* name);

void Unload(DriverCall& call, const void* handle);

}  // namespace gpurewind::recorder::preload::capture
