// Records small jobs, and reads the supervisor's evidence and the verdict on them.
#pragma once

#include <fmt/ranges.h>

#include "analysis/advice/replay_advice.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {

// A memory cgroup as ordinary files, laid out as the kernel's admin guide describes them.
struct CgroupFiles {
  void Write(const std::filesystem::path& folder) const;

  int version = 2;
  int64_t usage = 0;
  int64_t cache = 0;
  std::optional<int64_t> limit;
  int kills = 0;
};

class WatchedJob : public RecordingTest {
 protected:
  // The source goes into job.py, so that the trace holds no word of what the test is about.
  Words Python(const std::string& source) const;

  CommandResult Record(const Words& job, const Words& flags = {});
  // With --stall-kill, for a job that hangs.
  CommandResult RecordUntilStall(const Words& job, Words flags = {});

  // Waits for the command to print a line with a number, such as its pid, and gives that.
  static pid_t AwaitNumber(const RunningCommand& running);
  // Waits until the stored trace satisfies the condition.
  bool AwaitTrace(const std::function<bool()>& condition);

  std::vector<Observation> Seen(std::string_view name) const;
  Words Stderr() const;
  // The highest, or -1.
  int64_t Peak(std::string_view name, int32_t pid = 0) const;

  analysis::Verdict verdict() const {
    return analysis::Diagnose(trace_, analysis::CheckAdvice::kNo);
  }
  // All of the verdict's text.
  std::string Said() const;
};

}  // namespace gpurewind::test
