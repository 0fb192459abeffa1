#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class Doctor : public RecordingTest {
 protected:
  // The checks by name, on three stand-in devices unless `gpus` says otherwise.
  nlohmann::json Examine(const Words& flags = {}, const Words& environment = {},
                         const char* gpus = "3") {
    Words command = {BuildPath("bin/gpurewind-standin"),
                     "--gpus",
                     gpus,
                     "--",
                     BuildPath("bin/gpurewind"),
                     "doctor",
                     "--json",
                     "--rings",
                     rings_};
    command.insert(command.end(), flags.begin(), flags.end());
    const CommandResult result = RunCommand(command, environment);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    const nlohmann::json answer = nlohmann::json::parse(result.out);
    can_record_ = answer["can_record"];
    nlohmann::json checks;
    for (const nlohmann::json& check : answer["checks"]) {
      EXPECT_EQ(check["remedy"].is_null(), check["state"] == "ok") << check;
      checks[check["name"].get<std::string>()] = check;
    }
    return checks;
  }

  bool can_record_ = false;
};

TEST_F(Doctor, FindsTheDriverAndItsLibraries) {
  const nlohmann::json checks = Examine();
  EXPECT_TRUE(can_record_);
  for (const char* name : {"recorder", "driver", "cupti", "orphaned_rings"}) {
    EXPECT_EQ(checks[name]["state"], "ok") << checks[name];
  }
  EXPECT_THAT(checks["driver"]["found"].get<std::string>(), HasSubstr("3 x gpurewind stand-in"));
  EXPECT_NE(checks["nvml"]["state"], "missing");
  EXPECT_TRUE(fs::is_empty(rings_));
}

TEST_F(Doctor, NamesEachGap) {
  const nlohmann::json checks =
      Examine({"--python", folder_ / "absent"},
              {"CUDA_INJECTION64_PATH=nsight", "NVTX_INJECTION64_PATH=nsight"}, "0");
  EXPECT_THAT(checks["driver"]["found"].get<std::string>(), HasSubstr("CUDA_ERROR_NO_DEVICE"));
  EXPECT_EQ(checks["python"]["state"], "missing");
  EXPECT_EQ(checks["cupti"]["state"], "limited");
  EXPECT_EQ(checks["recorder"]["state"], "limited");
  EXPECT_TRUE(can_record_);
}

TEST_F(Doctor, AgreesWithRecordOnAPlaceThatCannotBeUsed) {
  WriteFile(folder_ / "file", "");
  output_ = folder_ / "file/run.rewind";
  EXPECT_EQ(Examine({"-o", output_})["output"]["state"], "missing");
  EXPECT_FALSE(can_record_);
  EXPECT_THAT(RunCommand(RecordCommand({"true"})).err, HasSubstr("is not recorded"));
}

TEST_F(Doctor, JudgesPyTorchByItsFilesWithoutImportingIt) {
  fs::create_directories(folder_ / "torch/lib");
  WriteFile(folder_ / "torch/__init__.py", "raise SystemExit");
  const auto state_of = [&](const std::string& version) {
    WriteFile(folder_ / "torch/version.py", "__version__ = '" + version + "'\n");
    const nlohmann::json check =
        Examine({"--python", "python3"}, {"PYTHONPATH=" + folder_.path().string()})["pytorch"];
    EXPECT_THAT(check["found"].get<std::string>(), HasSubstr(version));
    return check["state"];
  };
  EXPECT_EQ(state_of("2.9.0+cpu"), "missing");
  WriteFile(folder_ / "torch/lib/libc10_cuda.so", "");
  EXPECT_EQ(state_of("2.9.0+cu128"), "ok");
  EXPECT_EQ(state_of("1.13.1"), "limited");
}

TEST_F(Doctor, CountsOrphanedRingsAndLeavesThem) {
  RunningCommand running(RecordCommand({"sleep", "600"}));
  ASSERT_TRUE(Eventually([&] { return TryReadTrace(); }));
  kill(-running.pid(), SIGKILL);
  running.Wait();
  EXPECT_EQ(Examine()["orphaned_rings"]["found"], "1 in " + rings_.string());
  EXPECT_FALSE(fs::is_empty(rings_));
}

}  // namespace
}  // namespace gpurewind::test
