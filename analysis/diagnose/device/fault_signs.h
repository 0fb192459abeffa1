// What shows a kernel's fault apart from the status of a recorded call. Any call may be the first
// to return the error, and not all are recorded.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// On the devices that the member used, within [from, to].
std::vector<const Observation*> XidsOf(const Job& job, const Member& member, Time from, Time to);

// What an Xid that programs cause means, or nothing.
std::string_view ProgramsFault(int64_t xid);

// The first line in which a thread of one of its kernels said that an assertion had failed, or
// null.
const Observation* AssertionOf(const Job& job, const Member& member);

struct FaultSign {
  const Member* member;
  Time time;
  std::optional<int32_t> status;  // that its message stands for
  const Observation* message;     // null if there is only an Xid
};

// The earliest sign, in a process that failed and has no fault among its calls.
std::optional<FaultSign> FirstFaultSign(const Job& job);

// Whether something outside its calls tells of a device's error. If so, a call that is not
// recorded may have failed.
bool HasSignOfDeviceError(const Job& job, const Member& member);

}  // namespace gpurewind::analysis
