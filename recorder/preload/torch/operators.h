// Which operator asked for a block or a kernel.
//
// Watching every operator would cost a host-bound step nearly a tenth. But a position in Python
// code dispatches the same one each time, so each Site learns its own, and the watch is switched
// off after a step that met no new Site.
#pragma once

#include "recorder/preload/call_sites.h"

namespace gpurewind::recorder::preload {

struct Operator {
  uint32_t name = 0;
  schema::OperatorKind kind = schema::OperatorKind::kOther;
};

void WatchOperators();

// `site` may be null.
Operator OperatorAt(const Thread& thread, Site* site);

void NoteStepForOperators();

// Whether a new Site has asked for the watch. It resumes only outside any operator, where it cannot
// take an inner one for the outermost.
[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> wants_operators;
void ResumeWatchingOperators();

}  // namespace gpurewind::recorder::preload
