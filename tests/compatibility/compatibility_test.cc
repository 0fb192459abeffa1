// The promises to later releases. version1.tar.gz and json_keys.txt may gain entries, and never
// change otherwise: if one of these tests fails, the code is wrong, not the fixture.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "schema/chunk.h"
#include "tests/support/run_command.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

using nlohmann::json;
using test::BuildPath;

json JsonOf(const std::vector<std::string>& command) {
  const test::CommandResult result = test::RunCommand(command);
  EXPECT_EQ(result.exit_code, 0) << result.err;
  return json::parse(result.out, nullptr, false);
}

void AddKeys(const json& value, const std::string& path, std::set<std::string>& keys) {
  keys.insert(path);
  if (!value.is_structured()) return;
  for (const auto& item : value.items()) {
    AddKeys(item.value(), value.is_array() ? path + "[]" : path + "." + item.key(), keys);
  }
}

// Recordings of the samples and of the tests' jobs on the stand-in. Beside each, NAME.json lists
// the tables that the first release read from it.
class Version1 : public testing::Test {
 protected:
  void SetUp() override {
    const std::string archive = test::SourcePath("tests/compatibility/version1.tar.gz");
    ASSERT_EQ(test::RunCommand({"tar", "-xzf", archive, "--no-same-owner", "-C", folder_.path()})
                  .exit_code,
              0);
    // A session file says where its rings are, and here they have moved.
    for (const fs::directory_entry& file : fs::directory_iterator(folder_ / "undrained.rewind")) {
      if (file.path().extension() != ".session") continue;
      const fs::path rings = folder_ / ("rings/gpurewind-" + file.path().stem().string());
      test::WriteFile(file.path(), "node1\n" + rings.string() + "\n");
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_.path())) {
      if (entry.path().extension() == ".json")
        traces_.push_back(folder_ / entry.path().stem().string());
    }
    ASSERT_GE(traces_.size(), 10);
  }

  json Answer(const std::string& command, const std::string& trace) const {
    return JsonOf({BuildPath("bin/gpurewind"), command, folder_ / trace, "--json"});
  }

  test::ScratchFolder folder_;
  std::vector<fs::path> traces_;
};

TEST_F(Version1, EveryTraceOpensWhole) {
  for (const fs::path& trace : traces_) {
    const json then = json::parse(test::ReadFile(trace.string() + ".json"));
    const json now = JsonOf({BuildPath("tests/dump_trace"), trace});
    for (const json& change : json::diff(then, now)) {
      // A later release may add a key, and nothing else.
      const json::json_pointer place(change["path"].get<std::string>());
      ASSERT_TRUE(change["op"] == "add" && now[place.parent_pointer()].is_object())
          << trace << ": " << change;
    }
  }
}

TEST_F(Version1, TheTracesHoldEveryKindOfRecord) {
  constexpr uint16_t kKindsInVersion1 = 27;
  std::set<uint16_t> kinds;
  bool has_checkpoint = false;
  const auto note = [&](const schema::Chunk& chunk) {
    has_checkpoint |= Has(chunk.flags, schema::ChunkFlag::kCheckpoint);
    for (const schema::Slice& slice : chunk.slices) {
      slice.ForEach([&](const schema::RecordView& record) { kinds.insert(record.kind); });
    }
  };
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder_.path())) {
    if (file.path().extension() != ".chunks" && file.path().extension() != ".pack") continue;
    const auto damage = schema::DecodeChunks(test::ReadFile(file.path()), note);
    ASSERT_TRUE(damage.ok() && damage->empty()) << file.path();
  }
  EXPECT_TRUE(has_checkpoint);
  for (uint16_t kind = 1; kind <= kKindsInVersion1; ++kind) {
    EXPECT_TRUE(kinds.contains(kind)) << EnumNameRecord(static_cast<schema::Record>(kind));
  }
}

TEST_F(Version1, TheyStillTellWhatTheirJobsDid) {
  for (const char* crash : {"crash.rewind", "crash.pack"}) {
    EXPECT_EQ(Answer("report", crash)["verdict"]["kind"], "run-ahead");
    EXPECT_EQ(Answer("replay", crash)["runs"][0]["outcome"], "oom");
  }
  // The job queued 301 kernels after its supervisor was stopped, and both were then killed.
  EXPECT_EQ(Answer("report", "undrained.rewind")["devices"][0]["kernels"], 301);
}

TEST_F(Version1, NoJsonKeyHasGone) {
  std::set<std::string> keys;
  for (const fs::path& trace : traces_) AddKeys(Answer("report", trace.filename()), "report", keys);
  AddKeys(Answer("replay", "crash.rewind"), "replay", keys);
  AddKeys(Answer("tune", "crash.rewind"), "tune", keys);
  AddKeys(JsonOf({BuildPath("bin/gpurewind"), "doctor", "--json"}), "doctor", keys);

  std::ifstream promised(test::SourcePath("tests/compatibility/json_keys.txt"));
  int count = 0;
  for (std::string key; std::getline(promised, key); ++count)
    EXPECT_TRUE(keys.contains(key)) << key;
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace gpurewind
