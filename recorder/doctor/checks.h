// The doctor's single checks. Each gives a Check without its name and subject.
#pragma once

#include <map>

#include "recorder/doctor/doctor.h"

namespace gpurewind::recorder::doctor {

inline Check Ok(std::string found) { return {.found = std::move(found)}; }
inline Check Limited(std::string found, std::string remedy) {
  return {.state = Check::State::kLimited, .found = std::move(found), .remedy = std::move(remedy)};
}
inline Check Missing(std::string found, std::string remedy) {
  return {.state = Check::State::kMissing, .found = std::move(found), .remedy = std::move(remedy)};
}

// What an interpreter says of itself and of its packages. Empty if there is none.
using PythonFacts = std::map<std::string, std::string>;
PythonFacts AskPython(const std::string& program);

Check CallSites(const PythonFacts& python);
Check TorchAllocator(const PythonFacts& python);
Check OtherAllocators(const PythonFacts& python);
// These two start a process, and read its stack.
Check PythonStacks(const PythonFacts& python);
Check NativeStacks();

// Each loads its library in a child process, since a sick driver hangs its callers.
Check Preload();
Check Driver();
Check DeviceTimes(const PythonFacts& python);
Check DeviceMemory();

// The CUPTI that the recorder would use in a job of this Python. Empty if there is none.
std::string CuptiOfJob(const PythonFacts& python);

// The only one that uses the device.
Check TrialRun(const PythonFacts& python, const std::filesystem::path& ring_parent);

}  // namespace gpurewind::recorder::doctor
