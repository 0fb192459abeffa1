// Loads CUPTI, of which a process must never hold two copies.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

namespace gpurewind::recorder::preload {

#define GPUREWIND_CUPTI_CALLS(CALL)  \
  CALL(ActivityDisable)              \
  CALL(ActivityEnable)               \
  CALL(ActivityFlushAll)             \
  CALL(ActivityGetAttribute)         \
  CALL(ActivityGetNextRecord)        \
  CALL(ActivityGetNumDroppedRecords) \
  CALL(ActivityRegisterCallbacks)    \
  CALL(ActivitySetAttribute)         \
  CALL(EnableCallback)               \
  CALL(EnableDomain)                 \
  CALL(GetCallbackName)              \
  CALL(GetTimestamp)                 \
  CALL(GetVersion)                   \
  CALL(Subscribe)                    \
  CALL(Unsubscribe)

struct Cupti {
  void* library;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define GPUREWIND_DECLARE(name) decltype(&cupti##name) name;
  GPUREWIND_CUPTI_CALLS(GPUREWIND_DECLARE)
#undef GPUREWIND_DECLARE
};

// All null until it is loaded, and in the child of a fork.
[[gnu::visibility("hidden")]] extern constinit Cupti cupti;

// Takes the copy that is loaded, else the job's own, else, if it may, the system's. Gives the
// reason for a failure, or null.
const char* LoadCupti(bool may_use_systems);
// For a CUPTI that could not be used, so that it stands in the way of no other.
void UnloadCupti();

}  // namespace gpurewind::recorder::preload
