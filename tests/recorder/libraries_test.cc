// What the trace says of NCCL, cuDNN, NVTX and Python, against the programs in jobs/.
#include <fmt/format.h>

#include <sstream>

#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

using RecordedLibraries = RecordingTest;

TEST_F(RecordedLibraries, BothRanksAgreeOnCommunicatorsAndSequences) {
  RecordScenario({"Collectives"});
  ASSERT_THAT(trace_.processes, SizeIs(2));
  std::vector<std::vector<uint64_t>> identities;
  for (const Process& process : trace_.processes) {
    const int rank = process.is_job ? 0 : 1;
    Words lines;
    identities.emplace_back();
    for (const Collective& collective : process.collectives) {
      const Communicator& communicator = process.communicators.at(collective.communicator);
      identities.back().push_back(communicator.identity);
      lines.push_back(fmt::format("{} #{} {} {} peer {} as {}/{}", Name(collective.name),
                                  collective.sequence, collective.count, Name(collective.data_type),
                                  collective.peer, communicator.rank, communicator.size));
      EXPECT_EQ(collective.device, rank);
      EXPECT_EQ(process.operations.at(collective.operation).stream, collective.stream);
    }
    const auto line = [&](std::string_view format) {
      return fmt::format(fmt::runtime(format), rank, 1 - rank);
    };
    EXPECT_THAT(lines, ElementsAre(line("all_reduce #1 10 float32 peer -1 as {0}/2"),
                                   line("broadcast #2 20 bfloat16 peer 1 as {0}/2"),
                                   line("send #1 30 int8 peer {1} as {0}/2"),
                                   line("recv #1 30 int8 peer {1} as {0}/2"),
                                   line("send #2 30 int8 peer {1} as {0}/2"),
                                   line("recv #2 30 int8 peer {1} as {0}/2"),
                                   line("all_gather #1 40 int64 peer -1 as {1}/2"),
                                   line("reduce #3 50 float16 peer 0 as {0}/2")));
    // The stream reported after its last collective, far short of a marker's usual distance.
    ASSERT_THAT(process.progress, Not(IsEmpty()));
    EXPECT_GE(process.progress.back().issued_by, process.calls[process.operations.back().call].end);
  }
  EXPECT_EQ(identities[0], identities[1]);
  EXPECT_NE(identities[0].at(6), identities[0].at(0));
  EXPECT_THAT(Gaps(), IsEmpty());
}

TEST_F(RecordedLibraries, KeepsTheRanksOfOneProcessApart) {
  RecordScenario({"AllDevices"});
  ASSERT_THAT(job().collectives, SizeIs(2));
  for (const int rank : {0, 1}) {
    const Collective& collective = job().collectives[rank];
    EXPECT_EQ(job().communicators.at(collective.communicator).rank, rank);
    EXPECT_EQ(collective.device, rank);
    EXPECT_EQ(collective.sequence, 1);
    EXPECT_EQ(job().streams.at(job().operations.at(collective.operation).stream).device, rank);
  }
}

TEST_F(RecordedLibraries, SaysWhenAScriptHasReplacedThePreload) {
  const CommandResult result =
      RunCommand(RecordCommand({"env", "LD_PRELOAD=", BuildPath("tests/cuda_job"), "Annotations"}),
                 {"NVTX_INJECTION64_PATH"});
  ASSERT_EQ(result.exit_code, 0) << result.err;
  ReadTrace();
  EXPECT_THAT(job().ranges, SizeIs(4));
  // The supervisor may have noticed too.
  EXPECT_THAT(Gaps(), ::testing::Contains(::testing::HasSubstr("only NVTX ranges are recorded")));
}

TEST_F(RecordedLibraries, AsksCudnnAgainAfterItRefusesAWorkspace) {
  std::istringstream log(RecordScenario({"Workspace"}).out);
  std::string word;
  int64_t first = 0;
  int64_t second = 0;
  log >> word >> first >> word >> second;
  ASSERT_LT(first, second);

  using Row = std::tuple<WorkspaceAction, int64_t, int32_t>;
  constexpr int32_t kBadParameter = 2000;
  std::vector<Row> rows;
  for (const WorkspaceEvent& event : job().workspaces) {
    rows.emplace_back(event.action, event.bytes, event.status);
    EXPECT_EQ(event.problem, job().workspaces[0].problem);
  }
  EXPECT_THAT(rows, ElementsAre(Row(WorkspaceAction::Queried, first, 0),
                                Row(WorkspaceAction::Supplied, first, 0),
                                Row(WorkspaceAction::Supplied, first, kBadParameter),
                                Row(WorkspaceAction::Requeried, second, 0),
                                Row(WorkspaceAction::Queried, second, 0)));
  ASSERT_THAT(job().ranges, SizeIs(2));
  const Call& launch = job().calls.at(job().operations.at(0).call);
  EXPECT_TRUE(job().ranges[0].start <= launch.start && launch.end <= job().ranges[0].end);
  EXPECT_EQ(job().ranges[1].status, kBadParameter);
}

TEST_F(RecordedLibraries, NestsNvtxRangesByDomain) {
  RecordScenario({"Annotations"}, {}, {"NVTX_INJECTION64_PATH"});
  Words names;
  for (const Range& range : job().ranges) names.push_back(Name(range.name));
  ASSERT_THAT(names, ElementsAre("outer", "registered", "inner", "across threads"));
  const std::vector<Range>& ranges = job().ranges;
  EXPECT_THAT(Gaps(), IsEmpty());
  EXPECT_EQ(ranges[0].end, kNever);
  EXPECT_LE(ranges[1].end, ranges[3].start);
  EXPECT_LE(ranges[3].end, ranges[2].end);
  EXPECT_NE(ranges[2].end, kNever);
}

TEST_F(RecordedLibraries, NamesTheUsersPythonFramesAsTheInterpreterDoes) {
  const std::string script = SourcePath("tests/recorder/jobs/call_sites.py");
  const auto run = [&](const Words& flags) {
    Words command = RecordCommand({"python3", script}, flags);
    command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
    const CommandResult result = RunCommand(command);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    ReadTrace();
    return result.out;
  };
  const std::string expected = run({});
  std::string recorded;
  for (const MemoryEvent& event : job().memory) {
    if (event.action != MemoryAction::Allocate) continue;
    for (const Frame& frame : trace_.names.stack(event.stack)) {
      EXPECT_EQ(Name(frame.file), script);
      recorded += fmt::format("{}:{} ", Name(frame.function), frame.line);
    }
    ASSERT_FALSE(recorded.empty());
    recorded.back() = '\n';
  }
  EXPECT_EQ(recorded, expected) << FactOf(job().facts, "python_version");

  run({"--force", "--no-call-sites"});
  EXPECT_EQ(trace_.names.stack_count(), 1);
}

}  // namespace
}  // namespace gpurewind::test
