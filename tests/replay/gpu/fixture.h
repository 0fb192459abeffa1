#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/job_builder.h"
#include "tests/support/run_command.h"
#include "trace/formats/native/native.h"

namespace gpurewind::test {

using Words = std::vector<std::string>;

inline constexpr Time kMilliseconds = 1000;  // in a JobBuilder's units

// Runs replay --engine gpu on the stand-in, whose own counts show what reached the driver.
class GpuEngine : public testing::Test {
 protected:
  Words OnStandin(const Words& command) const {
    Words words = {BuildPath("bin/gpurewind-standin"), "--stats", folder_ / "stats"};
    words.insert(words.end(), device_.begin(), device_.end());
    words.insert(words.end(), {"--", BuildPath("bin/gpurewind")});
    words.insert(words.end(), command.begin(), command.end());
    return words;
  }

  Words ReplayCommand(Words flags) const {
    flags.insert(flags.begin(), {"replay", path_, "--engine", "gpu"});
    return OnStandin(flags);
  }

  static nlohmann::json RunsOf(const CommandResult& result) {
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return nlohmann::json::parse(result.out)["runs"];
  }

  nlohmann::json Runs(Words flags = {}) const {
    flags.emplace_back("--json");
    return RunsOf(RunCommand(ReplayCommand(flags)));
  }

  void Store() {
    trace_.facts[kOriginFact] = kRecordedOrigin;
    Normalize(trace_);
    ASSERT_TRUE(WriteNative(trace_, path_, true).ok());
  }
  void Store(JobBuilder& job) {
    trace_.processes = {job.process};
    Store();
  }

  int64_t Counted(const char* what) const {
    int64_t total = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder_ / "stats")) {
      const nlohmann::json process = nlohmann::json::parse(ReadFile(file));
      for (const auto& device : process["devices"]) total += device[what].get<int64_t>();
    }
    return total;
  }

  ScratchFolder folder_;
  std::string path_ = folder_ / "job.rewind";
  Words device_;  // the stand-in's options
  Trace trace_;
};

}  // namespace gpurewind::test
