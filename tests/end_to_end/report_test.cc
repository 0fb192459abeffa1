// The samples that need no framework, recorded under a name that tells nothing, and reported.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "tests/end_to_end/product.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::BuildPath;
using test::CommandResult;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Report : public testing::Test {
 protected:
  CommandResult Record(const std::string& sample, const std::vector<std::string>& arguments = {},
                       const std::vector<std::string>& flags = {}) {
    fs::copy_file(BuildPath("samples/" + sample), folder_ / "job",
                  fs::copy_options::overwrite_existing);
    std::vector<std::string> command = {"record", "--force", "-o", trace_};
    command.insert(command.end(), flags.begin(), flags.end());
    command.insert(command.end(), {"--", folder_ / "job"});
    command.insert(command.end(), arguments.begin(), arguments.end());
    return GpurewindOnStandin(command);
  }
  static CommandResult Run(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "report");
    return Gpurewind(arguments);
  }
  json Verdict() const { return json::parse(Run({trace_, "--json"}).out)["verdict"]; }

  test::ScratchFolder folder_;
  std::string trace_ = folder_ / "run.rewind";
};

TEST_F(Report, RunAheadComesWithALimitThatCuresTheLiveJob) {
  EXPECT_THAT(Record("run_ahead").err, HasSubstr("Verdict: run-ahead"));
  const json verdict = Verdict();
  EXPECT_THAT(verdict["advice"][0].get<std::string>(), HasSubstr("through the recorded end"));
  const auto advice = std::ranges::find(verdict["claims"], "advice",
                                        [](const json& claim) { return claim["section"]; });
  EXPECT_EQ((*advice)["basis"], "simulated");

  Record("run_ahead", {"--steps", "70"},
         {"--max-inflight", verdict["figures"]["max_inflight"].dump()});
  EXPECT_EQ(Verdict()["kind"], "healthy");
}

TEST_F(Report, NoSampleNeedsDeviceTimes) {
  Record("run_ahead", {}, {"--no-device-times"});
  EXPECT_EQ(Verdict()["kind"], "run-ahead");
  Record("cudnn_workspace", {}, {"--device-times", "off"});
  EXPECT_EQ(Verdict()["kind"], "library-workspace");
  Record("train_network", {"--steps", "5"}, {"--device-times", "off"});
  EXPECT_EQ(Verdict()["kind"], "healthy");
}

TEST_F(Report, AWorkspaceThatGrewIsGivenWithTheJobsOwnFigures) {
  const CommandResult job = Record("cudnn_workspace");
  std::smatch sizes;
  ASSERT_TRUE(std::regex_search(job.out, sizes, std::regex("gave (\\d+) bytes.* names (\\d+)")))
      << job.err;
  const json verdict = Verdict();
  EXPECT_EQ(verdict["kind"], "library-workspace");
  EXPECT_EQ(verdict["figures"]["asked"], std::stoll(sizes[1]));
  EXPECT_EQ(verdict["figures"]["supplied"], std::stoll(sizes[1]));
  EXPECT_EQ(verdict["figures"]["needed"], std::stoll(sizes[2]));
  EXPECT_EQ(verdict["figures"]["frees_between"], 4);

  Record("cudnn_workspace", {"--ask-again"});
  EXPECT_EQ(Verdict()["kind"], "healthy");
}

TEST_F(Report, ThePageHasEveryClaimAndBothTimelinesAndNeedsNothingElse) {
  Record("run_ahead");
  const std::string file = folder_ / "report.html";
  ASSERT_EQ(Run({trace_, "--html", file}).exit_code, 0);
  const std::string page = test::ReadFile(file);
  const std::string text = std::regex_replace(page, std::regex("&#39;"), "'");
  const json verdict = Verdict();
  for (const json& claim : verdict["claims"])
    EXPECT_THAT(text, HasSubstr(claim["text"].get<std::string>()));
  EXPECT_THAT(page, HasSubstr("aria-label=\"Queue depth\""));
  EXPECT_THAT(page, HasSubstr("aria-label=\"Memory\""));
  EXPECT_THAT(page, HasSubstr("<path class=\"awaiting\""));
  EXPECT_THAT(page, Not(ContainsRegex("src=|href=|url\\(|<script|@import")));

  EXPECT_EQ(Run({"--html", trace_}).out, page);
  EXPECT_EQ(Run({trace_, "--html", "-o", "-"}).out, page);
  EXPECT_EQ(Run({trace_, "--html", "--json"}).exit_code, 2);
  EXPECT_EQ(Run({trace_, "--html", folder_ / "no/such/folder.html"}).exit_code, 1);
}

TEST_F(Report, TextFromATraceCannotBecomeMarkup) {
  const json frames = {
      {{"filename", "</pre><script>a</script>.py"}, {"line", 1}, {"name", "\"'&<img>"}}};
  const json entry = {{"process_group", json::array({"<img>", ""})},
                      {"collective_seq_id", 1},
                      {"profiling_name", "nccl:all_reduce"},
                      {"time_created_ns", 1},
                      {"state", "scheduled"},
                      {"frames", frames}};
  const json groups = {{"<img>", {{"ranks", "[0, 1]"}}}};
  const std::string dump = folder_ / "rank0.json";
  test::WriteFile(dump, json{{"pg_config", groups}, {"entries", json::array({entry})}}.dump());
  const CommandResult page = Run({dump, "--html"});
  EXPECT_THAT(
      page.out,
      HasSubstr("&lt;/pre&gt;&lt;script&gt;a&lt;/script&gt;.py:1 in &#34;&#39;&amp;&lt;img&gt;"))
      << page.err;
  EXPECT_THAT(page.out, Not(ContainsRegex("<script|<img")));
  EXPECT_EQ(Run({dump, "--html", dump}).exit_code, 2);
}

}  // namespace
}  // namespace gpurewind
