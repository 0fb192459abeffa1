// Names the nn.Module that is running, as named_modules() of the outermost one would.
//
// Each module's call begins by asking PyTorch whether it is being traced, with the GIL held. That
// is when a module is looked up among its caller's children. An allocation, which comes without the
// GIL, then needs only the module's address, from the thread's own frames.
#pragma once

#include "recorder/preload/python/frames.h"

namespace gpurewind::recorder::preload {

// For each of PyTorch's questions about tracing, most of which are no module's.
void NoteTracingQuery(const void* caller);

// The code of Module.__call__, once it has been seen.
[[gnu::visibility("hidden")]] extern constinit std::atomic<const char*> module_call_code;

uint32_t NameOfModule(const char* module);

// The text that names the module which this frame calls; 0 for any other frame.
inline uint32_t ModuleCalledIn(const python::Frame& frame) {
  return frame.code() == module_call_code.load(std::memory_order_relaxed)
             ? NameOfModule(frame.first_local())
             : 0;
}

}  // namespace gpurewind::recorder::preload
