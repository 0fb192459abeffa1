// Rare things that lie behind a later hang or error, and that only the process itself can see. They
// go through the message ring, so a process that never used CUDA can note them too.
#pragma once

#include <cstdint>
#include <string_view>

#include "recorder/preload/python/frames.h"

namespace gpurewind::recorder::preload {

// `name` is one of host::kEvents. It is safe in a signal handler, and keeps errno.
void NoteEvent(const char* name, int64_t value, std::string_view subject, const python::Line& line);

// Call with the errno that it left.
void NoteFailedWrite(int file);
void NoteDroppedDescriptor();

// These two are for a recorded thread, and note each exception or signal once.
void NoteHandledException();
void NoteHandledSignal();

}  // namespace gpurewind::recorder::preload
