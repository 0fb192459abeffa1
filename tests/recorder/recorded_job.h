// Runs commands under `gpurewind record`, and reads what they left.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "base/units.h"
#include "tests/support/run_command.h"
#include "trace/model/trace.h"

namespace gpurewind::test {

using Words = std::vector<std::string>;

// Waits up to a minute.
bool Eventually(const std::function<bool()>& condition);

class RecordingTest : public ::testing::Test {
 protected:
  RecordingTest();
  ~RecordingTest() override;

  Words RecordCommand(const Words& job, const Words& flags = {}) const;
  // The same for a scenario of cuda_job, on two stand-in devices of 256 MiB.
  Words ScenarioCommand(const Words& scenario, const Words& flags = {}) const;

  // Runs a scenario, which must succeed, and reads its trace.
  CommandResult RecordScenario(const Words& scenario, const Words& flags = {},
                               const Words& environment = {});
  void ReadTrace();
  // For a job that still runs: false until its trace has reached the disk.
  bool TryReadTrace();

  const Process& job() const;
  std::string Name(StringId id) const { return std::string(trace_.names[id]); }
  std::vector<Call> CallsNamed(std::string_view name, const Process* process = nullptr) const;
  // Each as "Kind: reason", the whole trace's and its processes' together.
  Words Gaps() const;

  ScratchFolder folder_;
  std::filesystem::path output_ = folder_ / "run.rewind";
  std::filesystem::path rings_;
  Trace trace_;
};

}  // namespace gpurewind::test
