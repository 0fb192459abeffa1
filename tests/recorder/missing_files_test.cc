// A trace whose files are not those that were recorded says so, and accuses nobody for it.
#include <nlohmann/json.hpp>

#include "schema/chunks/chunk.h"
#include "schema/chunks/trace_folder.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using namespace ::testing;  // NOLINT(google-build-using-namespace)

class MissingFiles : public RecordingTest {
 protected:
  static nlohmann::json Report(const fs::path& trace) {
    return nlohmann::json::parse(
        RunCommand({BuildPath("bin/gpurewind"), "report", trace, "--json"}).out);
  }

  static fs::path FileOf(const fs::path& trace, const std::string& part_of_name) {
    const auto files = schema::ListFiles(trace, schema::kChunksSuffix);
    return *std::ranges::find_if(*files, [&](const fs::path& file) {
      return file.filename().native().find(part_of_name) != std::string::npos;
    });
  }

  fs::path JobsFile() const { return FileOf(output_, "." + std::to_string(*job().pid) + "-"); }

  static void CutAfterFirstChunk(const fs::path& file) {
    fs::resize_file(file, schema::OutlineOf(ReadFile(file))->size);
  }

  // Of the trace, and of both kinds of pack.
  void ExpectNotCovered(const Matcher<const Words&>& lines) const {
    EXPECT_THAT(Words(Report(output_)["not_covered"]), lines);
    for (const char* flag : {"--redact", "--no-redact"}) {
      RunCommand({BuildPath("bin/gpurewind"), "pack", output_, flag, "--force", "-o", pack_});
      EXPECT_THAT(Words(Report(pack_)["not_covered"]), lines) << flag;
    }
  }

  const fs::path pack_ = folder_ / "pack";
};

TEST_F(MissingFiles, AWholeTraceLacksNone) {
  RecordScenario({"Launches", "3"});
  ExpectNotCovered(Not(Contains(HasSubstr("a file of"))));
}

TEST_F(MissingFiles, EachKindOfLossIsNamed) {
  const std::pair<std::function<void()>, const char*> losses[] = {
      {[&] { fs::remove(JobsFile()); }, "missing or empty"},
      {[&] { fs::resize_file(JobsFile(), 0); }, "missing or empty"},
      {[&] { fs::remove(FileOf(output_, ".0-0.")); }, "missing or empty"},
      {[&] { CutAfterFirstChunk(JobsFile()); }, "cut short"},
      {[&] { fs::resize_file(JobsFile(), fs::file_size(JobsFile()) - 9); }, "cut short"},
      {[&] { CutAfterFirstChunk(FileOf(output_, ".0-0.")); }, "cut short"}};
  for (const auto& [lose, words] : losses) {
    RecordScenario({"Launches", "3"}, {"--force"});
    lose();
    ExpectNotCovered(Contains(HasSubstr(words)));
  }
}

TEST_F(MissingFiles, AnotherRunsFailureIsLeftOut) {
  RunCommand(ScenarioCommand({"FaultInQuery", "cuEventCreate"}));
  ReadTrace();
  const fs::path foreign = folder_ / JobsFile().filename().native();
  fs::rename(JobsFile(), foreign);
  RecordScenario({"Launches", "3"}, {"--force"});
  fs::copy(foreign, output_);
  ExpectNotCovered(Contains(HasSubstr("another run")));
  EXPECT_EQ(Report(output_)["verdict"]["kind"], "healthy");
}

TEST_F(MissingFiles, APackOrAReplayThatIsCutBetweenChunksSaysSo) {
  RecordScenario({"Launches", "3"});
  RunCommand({BuildPath("bin/gpurewind"), "pack", output_, "-o", pack_});
  size_t last_chunk = 0;
  std::ignore = schema::ScanChunks(ReadFile(pack_), [&](auto&, size_t at) { last_chunk = at; });
  fs::resize_file(pack_, last_chunk);
  EXPECT_THAT(Words(Report(pack_)["not_covered"]), Contains(HasSubstr("cut short")));

  const fs::path replayed = folder_ / "replayed";
  RunCommand({BuildPath("bin/gpurewind"), "replay", output_, "-o", replayed});
  EXPECT_THAT(Words(Report(replayed)["not_covered"]), Not(Contains(HasSubstr("a file of"))));
  fs::remove(FileOf(replayed, "stored.1-"));
  EXPECT_THAT(Words(Report(replayed)["not_covered"]), Contains(HasSubstr("missing")));
}

TEST_F(MissingFiles, ARankWhoseFileIsCutIsNotAccused) {
  Words command = RecordCommand(
      {"sh", "-c",
       R"(for r in 0 1 2; do RANK=$r WORLD_SIZE=3 "$0" LastRankStops "$1" & done; wait)",
       BuildPath("tests/cuda_job"), folder_ / "id"},
      {"--stall-after", "2", "--stall-kill"});
  command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--gpus", "3", "--"});
  RunCommand(command);
  ReadTrace();
  ASSERT_THAT(Report(output_)["verdict"]["ranks"], ElementsAre(2));
  const Process& innocent = *std::ranges::find(trace_.processes, 0, &Process::rank);
  const fs::path file = FileOf(output_, "." + std::to_string(*innocent.pid) + "-");
  std::vector<size_t> cuts = {0};
  std::ignore = schema::ScanChunks(
      ReadFile(file), [&](auto&, size_t at) { cuts.insert(cuts.end(), {at, at + 70}); });
  for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
    fs::resize_file(file, *cut);
    EXPECT_THAT(Report(output_)["verdict"]["ranks"], Each(2)) << *cut;
  }
}

}  // namespace
}  // namespace gpurewind::test
