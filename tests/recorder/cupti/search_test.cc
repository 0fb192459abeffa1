// Which CUPTI the recorder loads, with the stand-in's driver alone.
#include <fmt/format.h>

#include "base/lists/cupti_facts.h"
#include "recorder/cupti_search.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::HasSubstr;

class CuptiSearch : public RecordingTest {
 protected:
  // Starts CUDA, and only then loads a package that needs the newer CUPTI, as `import torch` does.
  void Record(const std::string& python, const Words& flags = {}) {
    const std::string script =
        fmt::format("import ctypes; assert ctypes.CDLL('{}').cuInit(0) == 0; ctypes.CDLL('{}')",
                    BuildPath("lib/gpurewind/standin/libcuda.so.1").string(),
                    BuildPath("tests/libneeds_newer_cupti.so").string());
    const CommandResult result =
        RunCommand(RecordCommand({python, "-c", script}, flags), Environment());
    EXPECT_EQ(result.exit_code, 0) << result.err;
    ReadTrace();
  }

  Words Environment() const {
    return {"CUDA_HOME=" + BuildPath("tests/cupti_older").string(), "PYTHONPATH",
            "HOME=" + folder_.path().string()};
  }

  fs::path MakeEnvironment() const {
    const fs::path place = folder_ / "an environment";
    EXPECT_EQ(RunCommand({"python3", "-m", "venv", "--without-pip", place}).exit_code, 0);
    return place;
  }

  static fs::path AddCupti(const fs::path& folder) {
    fs::create_directories(folder);
    fs::copy_file(BuildPath("tests/cupti_newer/lib64/libcupti.so.12"), folder / "libcupti.so.12");
    return folder / "libcupti.so.12";
  }
};

TEST_F(CuptiSearch, RecordAndDoctorBothFindTheWheel) {
  const fs::path place = MakeEnvironment();
  const fs::path wheel = AddCupti(fs::directory_iterator(place / "lib")->path() /
                                  "site-packages/nvidia/cuda_cupti/lib");
  Record(place / "bin/python");
  EXPECT_EQ(FactOf(job().facts, kCuptiPathFact), wheel.string());
  EXPECT_THAT(RunCommand({BuildPath("bin/gpurewind"), "doctor", "--python", place / "bin/python"},
                         Environment())
                  .out,
              HasSubstr(wheel.string() + ", version 26"));
}

TEST_F(CuptiSearch, TheSystemsCopyStandsInNoPackagesWay) {
  const fs::path python = MakeEnvironment() / "bin/python";
  Record(python);
  EXPECT_THAT(Gaps(), Contains(HasSubstr("the job has no libcupti")));
  Record(python, {"--force", "--device-times", "always"});
  EXPECT_THAT(Gaps(), Contains(HasSubstr("cuptiSubscribe failed")));
}

TEST_F(CuptiSearch, KnowsTheLayoutsBesideARuntime) {
  for (const auto& [runtime, cupti] :
       std::map<std::string, std::string>{{"conda/lib", "conda/lib"},
                                          {"nvidia/cuda_runtime/lib", "nvidia/cuda_cupti/lib"},
                                          {"cuda/lib64", "cuda/extras/CUPTI/lib64"}}) {
    fs::create_directories(folder_ / runtime);
    const fs::path library = AddCupti(folder_ / cupti);
    EXPECT_TRUE(fs::equivalent(recorder::CuptiBesideRuntime((folder_ / runtime).string(), 12).text,
                               library));
    EXPECT_FALSE(recorder::CuptiBesideRuntime((folder_ / runtime).string(), 13).exists());
  }
}

}  // namespace
}  // namespace gpurewind::test
