// Other tools' files, through the program as a user runs it.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/run_command.h"
#include "tests/trace/formats/samples.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

CommandResult Gpurewind(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), BuildPath("bin/gpurewind"));
  return RunCommand(arguments);
}

void ExpectFigures(const json& report, const json& expected) {
  int64_t kernels = 0;
  json queues = json::object();
  json devices;
  for (const json& device : report["devices"]) {
    if (!device["kernels"].is_null()) kernels += device["kernels"].get<int64_t>();
    devices[device["device"].dump()] = device;
    for (const json& stream : device["streams"]) {
      queues[device["device"].dump() + ":" + stream["stream"].dump()] = stream["peak_queued"];
    }
  }
  for (const auto& [key, value] : expected.items()) {
    if (key == "kernels") {
      EXPECT_EQ(kernels, value);
    } else if (key == "span_ns") {
      EXPECT_NEAR(report["span_ns"].get<double>(), value.get<double>(), value.get<double>() / 1000);
    } else if (key == "peak_queued") {
      EXPECT_EQ(queues, value);
    } else if (key == "devices") {
      for (const auto& [ordinal, figures] : value.items()) {
        for (const auto& [name, figure] : figures.items()) {
          EXPECT_EQ(devices[ordinal][name], figure) << name;
        }
      }
    } else {
      // A verdict, not a figure. The dumps of those ranks must be among those read.
      ASSERT_EQ(key, "culprit_ranks");
      for (const json& rank : value)
        EXPECT_EQ(report["processes"].at(rank.get<int>())["rank"], rank);
    }
  }
}

TEST(RealFiles, ReportGivesThePublishedFigures) {
  SKIP_WITHOUT_REAL_DATA();
  const json files = json::parse(ReadFile(RealDataPath("expected.json")));
  ASSERT_FALSE(files.empty());
  for (const auto& [name, entry] : files.items()) {
    SCOPED_TRACE(name);
    const CommandResult result = Gpurewind({"report", "--json", RealDataPath(name)});
    ASSERT_EQ(result.exit_code, 0) << result.err;
    if (name.find("state-only") == std::string::npos) {
      EXPECT_EQ(result.err, "");
    } else {
      EXPECT_THAT(result.err, HasSubstr("_record_memory_history"));
    }
    ExpectFigures(json::parse(result.out), entry["expect"]);
  }
}

TEST(RealFiles, RanksAgreeOnTheirCollectives) {
  SKIP_WITHOUT_REAL_DATA();
  const Result<Trace> trace = OpenTrace(RealDataPath("kineto/v100-dlrm-8ranks"));
  ASSERT_TRUE(trace.ok());
  ASSERT_EQ(trace->processes.size(), 8);
  const auto keys = [](const Process& process) {
    std::vector<std::tuple<uint64_t, int64_t, StringId>> all;
    all.reserve(process.collectives.size());
    for (const Collective& collective : process.collectives) {
      all.emplace_back(process.communicators[collective.communicator].identity, collective.sequence,
                       collective.name);
    }
    return all;
  };
  EXPECT_EQ(trace->processes[0].collectives.size(), 8);
  for (const Process& process : trace->processes)
    EXPECT_EQ(keys(process), keys(trace->processes[0]));
}

class Export : public testing::Test {
 protected:
  std::string Input(std::string_view content) {
    WriteFile(folder_ / "input", content);
    return folder_ / "input";
  }

  ScratchFolder folder_;
};

TEST_F(Export, WritesTheSeriesAsCsv) {
  const std::string input = Input(Fixture("profile.json"));
  const CommandResult result = Gpurewind({"export", input, "--csv"});
  EXPECT_THAT(result.out, StartsWith("time_ns,pid,rank,device,device_name,stream,series,value\n"
                                     "0,10,3,1,\"Test GPU\",,in_flight,1\n"
                                     "19999,10,3,1,\"Test GPU\",,in_flight,2\n"));
  EXPECT_THAT(result.out, HasSubstr("\n49999,10,3,1,\"Test GPU\",7,queued,3\n"));
  EXPECT_THAT(result.out, HasSubstr(",,allocated,6144\n"));
  EXPECT_THAT(result.out, Not(HasSubstr(",,allocated,512\n")));  // one block of the starting sum

  EXPECT_EQ(Gpurewind({"export", "--csv", input}).out, result.out);
  EXPECT_EQ(Gpurewind({"export", input, "--csv", "-o", folder_ / "a"}).exit_code, 0);
  EXPECT_EQ(Gpurewind({"export", input, "--csv", folder_ / "b", "-o", folder_ / "c"}).exit_code, 0);
  EXPECT_EQ(ReadFile(folder_ / "a"), result.out);
  EXPECT_EQ(ReadFile(folder_ / "b"), result.out);
  EXPECT_THAT(ReadFile(folder_ / "c"), HasSubstr("GPU 1 stream 7"));
}

TEST_F(Export, TextStaysText) {
  const std::string input =
      Input(Replaced(Fixture("profile.json"), "Test GPU", R"(=1+1,\"x\"\u001b[2J\n)"));
  const std::string csv = Gpurewind({"export", input, "--csv"}).out;
  EXPECT_THAT(csv, HasSubstr(R"(,"'=1+1,""x"")"));
  for (const std::string& out : {csv, Gpurewind({"report", input}).out}) {
    EXPECT_THAT(out, Not(HasSubstr("\x1b")));
  }
  EXPECT_TRUE(json::accept(Gpurewind({"report", "--json", input}).out));
}

TEST_F(Export, OverwritesNoTraceAndNoOtherOutput) {
  const std::string input = Input(Fixture("profile.json"));
  const std::string other = folder_ / "rank0.json";
  for (const std::string& trace : {Fixture("profile.json"), Fixture("profile.json") + "damage"}) {
    WriteFile(other, trace);
    EXPECT_EQ(Gpurewind({"export", "--csv", other, input}).exit_code, 2);
    EXPECT_EQ(Gpurewind({"export", input, "-o", other}).exit_code, 2);
    EXPECT_EQ(ReadFile(other), trace);
  }
  EXPECT_EQ(Gpurewind({"export", input, "-o", folder_ / "a", "--csv", folder_ / "./a"}).exit_code,
            2);
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(Gpurewind({"export", input, "-o", folder_ / "a", "--csv", folder_ / "b"}).exit_code,
              0);
  }
}

TEST_F(Export, FailsInOneLineAndLosesNothing) {
  const std::string input = Input(Fixture("flight.json"));
  EXPECT_EQ(Gpurewind({"export", input}).exit_code, 2);
  EXPECT_EQ(Gpurewind({"export", input, "-o", input}).exit_code, 2);
  EXPECT_EQ(Gpurewind({"export", folder_.path(), "-o", input}).exit_code, 2);
  EXPECT_EQ(ReadFile(input), Fixture("flight.json"));

  const CommandResult no_series = Gpurewind({"export", input, "--csv"});
  EXPECT_EQ(no_series.exit_code, 1);
  EXPECT_THAT(no_series.err, HasSubstr("neither launches nor memory events"));
  const CommandResult no_folder = Gpurewind({"export", input, "-o", folder_ / "absent/out"});
  EXPECT_EQ(no_folder.exit_code, 1);
  EXPECT_THAT(no_folder.err, HasSubstr("absent/out: cannot create"));

  const CommandResult damaged = Gpurewind({"export", Input("[{]"), "-o", folder_ / "out"});
  EXPECT_EQ(damaged.exit_code, 1);
  EXPECT_THAT(damaged.err, HasSubstr("input: line 1, column 3: invalid JSON"));
  EXPECT_EQ(std::ranges::count(damaged.err, '\n'), 1);
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
}

}  // namespace
}  // namespace gpurewind::test
