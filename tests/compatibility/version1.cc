#include "tests/compatibility/version1.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;

Words Joined(std::initializer_list<Words> parts) {
  Words all;
  for (const Words& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace

nlohmann::json JsonOf(const Words& command) {
  const CommandResult result = RunCommand(command);
  EXPECT_EQ(result.exit_code, 0) << testing::PrintToString(command) << ": " << result.err;
  return nlohmann::json::parse(result.out, nullptr, false);
}

void Version1::SetUp() {
  const std::string archive = SourcePath("tests/compatibility/version1.tar.gz");
  ASSERT_EQ(RunCommand({"tar", "-xzf", archive, "--no-same-owner", "-C", folder_.path()}).exit_code,
            0);
  // A session file says where its rings are, and here they have moved.
  for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "undrained.rewind")) {
    if (file.path().extension() != ".session") continue;
    const fs::path rings = folder_ / ("rings/gpurewind-" + file.path().stem().string());
    WriteFile(file.path(), "node1\n" + rings.string() + "\n");
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_.path())) {
    if (entry.path().extension() == ".json") traces_.push_back(entry.path().stem());
  }
  ASSERT_GE(traces_.size(), 10);
}

nlohmann::json Version1::Answer(const std::string& command, const std::string& trace,
                                const Words& flags) const {
  return JsonOf(Joined({{BuildPath("bin/gpurewind"), command, folder_ / trace, "--json"}, flags}));
}

nlohmann::json Version1::ReplayOnDevice(const std::string& trace, const Words& flags,
                                        const Words& device) const {
  return JsonOf(Joined({{BuildPath("bin/gpurewind-standin")},
                        device,
                        {"--", BuildPath("bin/gpurewind"), "replay", folder_ / trace},
                        {"--engine", "gpu", "--deadline", "120", "--json"},
                        flags}));
}

}  // namespace gpurewind::test
