// Finds out what `record` could and could not store on this machine. It changes nothing, and unless
// it is asked to run a job, makes no CUDA context.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gpurewind::recorder {

struct DoctorSetting {
  std::filesystem::path output = ".";
  std::filesystem::path ring_parent = "/dev/shm";
  std::string python;  // the first on PATH if empty
  bool run = false;
};

struct Check {
  enum class State { kOk, kLimited, kMissing };

  std::string name;  // a word for programs
  std::string what;  // what depends on it
  State state = State::kOk;
  std::string found;
  std::string remedy;  // empty if all is well
};

std::vector<Check> ExamineMachine(const DoctorSetting& setting);

// False if `record` would run a job and store nothing of it.
bool CanRecord(const std::vector<Check>& checks);

}  // namespace gpurewind::recorder
