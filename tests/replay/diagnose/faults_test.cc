// Errors that a kernel or a library reports.
#include "tests/replay/diagnose/verdicts.h"

namespace gpurewind::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class FailedCall : public testing::Test, public Recording {
 protected:
  FailedCall() {
    job_.process.is_job = true;
    job_.process.exit_code = 1;
    job_.process.end = JobBuilder::At(1000);
    job_.process.devices[0].uuid = trace.names.Intern("GPU-0");
    job_.Launch(0, 1, 2, 3, "finished");
  }

  void Unfinished(Index stream, Time issued, std::string_view name) {
    job_.process.operations[job_.Launch(stream, issued, issued + 1, issued + 2, name)].timing =
        Timing::Estimated;
  }
  void Notice(int32_t status) {
    job_.process.calls[job_.AddCall(CallKind::StreamSynchronize, 50, 60, 0)].status = status;
  }
  void Workspace(int64_t asked, int64_t supplied, int64_t needed) {
    const StringId name = trace.names.Intern("cudnnConvolutionForward");
    job_.process.workspaces = {
        {JobBuilder::At(70), 1, asked, name, 0, WorkspaceAction::Queried},
        {JobBuilder::At(80), 1, supplied, name, 2000, WorkspaceAction::Supplied},
        {JobBuilder::At(81), 1, needed, name, 0, WorkspaceAction::Requeried}};
  }
  Verdict Result() const { return Judge({job_.process}); }

  JobBuilder job_{trace, 2};
};

TEST_F(FailedCall, EveryUnfinishedLaunchOnEveryStreamIsASuspect) {
  Unfinished(1, 10, "elsewhere");
  Unfinished(0, 20, "last");
  Notice(700);
  Unfinished(0, 70, "too_late");
  const Verdict verdict = Result();
  EXPECT_THAT(verdict, Is("device-fault"));
  std::vector<Figure::Value> names;
  for (const Figures& row : verdict.tables.at("suspects")) names.push_back(row[1].value);
  EXPECT_EQ(names, (std::vector<Figure::Value>{"elsewhere", "last"}));
  EXPECT_THAT(verdict.cause->text, Not(HasSubstr("last")));
}

TEST_F(FailedCall, AFaultIsPassedOverIfAFallbackTookUpTheWork) {
  Notice(700);
  job_.process.is_job = false;
  JobBuilder fallback(trace, 1);
  fallback.process.start = JobBuilder::At(2000);
  fallback.process.end = JobBuilder::At(3000);
  fallback.process.pid = 11;
  fallback.process.exit_code = 0;
  Process shell{.pid = 10, .exit_code = 0, .end = JobBuilder::At(3001), .is_job = true};
  const auto judge = [&] { return Judge({shell, job_.process, fallback.process}); };
  EXPECT_THAT(judge(), Is("device-fault"));

  fallback.Launch(0, 2100, 2101, 2102);
  EXPECT_THAT(judge(), Is("healthy"));
  EXPECT_THAT(AllText(judge()), HasSubstr("after CUDA_ERROR_ILLEGAL_ADDRESS"));

  // A process that hid its fault asked for no fallback.
  const std::optional<int32_t> exit_code = std::exchange(job_.process.exit_code, 0);
  EXPECT_THAT(judge(), Is("device-fault"));
  job_.process.exit_code = exit_code;

  // As in `train; evaluate`, whether the script passes on the first failure or the second.
  shell.exit_code = 1;
  EXPECT_THAT(judge(), Is("device-fault"));
  fallback.process.exit_code = 1;
  Raise(2900, 11, "FileNotFoundError: 'checkpoint.pt'");
  EXPECT_THAT(judge(), Is("device-fault"));
}

TEST_F(FailedCall, OnlyAHardwareXidOnItsOwnDeviceBlamesTheDevice) {
  Observe(900, host::kXid, 31, "GPU-0");
  Observe(900, host::kXid, 79, "GPU-1");
  EXPECT_NE(Result().kind, "device-fault");
  Observe(900, host::kXid, 79, "GPU-0");
  EXPECT_THAT(Result(), Is("device-fault"));
}

TEST_F(FailedCall, AWorkspaceThatHasNotGrownIsRuledOut) {
  Workspace(100, 100, 100);
  EXPECT_NE(Result().kind, "library-workspace");
  EXPECT_THAT(TextsOf(Result().against), testing::Contains(HasSubstr("library-workspace")));
  Workspace(100, 100, 101);
  EXPECT_THAT(Result(), Is("library-workspace"));
}

TEST_F(FailedCall, ARefusalFollowedByAnotherPlanIsNoFailure) {
  Workspace(100, 100, 200);
  job_.process.workspaces.push_back({JobBuilder::At(90), 2, 0, 0, 0, WorkspaceAction::Supplied});
  EXPECT_NE(Result().kind, "library-workspace");
}

TEST_F(FailedCall, ALibraryMayReportAnEarlierFaultAsItsOwn) {
  Notice(700);
  Workspace(100, 100, 200);
  EXPECT_THAT(Result(), Is("device-fault"));
}

}  // namespace
}  // namespace gpurewind::test
