// Stacks, operators and roles from other tools' files. The real files' figures are from scripts
// that read them with Python's pickle and json.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "trace/derived/memory_owners.h"
#include "trace/derived/roles.h"
#include "trace/derived/techniques.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(ImportedScopes, ALaunchHasTheOperatorAndFunctionsAroundIt) {
  const auto event = [](std::string_view category, std::string_view name, int start, int length) {
    return fmt::format(
        R"({{"ph": "X", "cat": "{}", "name": "{}", "pid": 1, "tid": 1, "ts": {}, "dur": {}}})",
        category, name, start, length);
  };
  const std::string events[] = {
      event("cpu_op", "aten::addmm", 32, 6),
      event("cpu_op", "aten::linear", 30, 10),
      event("cpu_op", "aten::relu", 41, 3),
      event("cuda_runtime", "cudaLaunchKernel", 33, 2),
      event("cuda_runtime", "cudaLaunchKernel", 95, 2),
      event("python_function", "my (old) code/train.py(4): main", 10, 90),
      event("python_function", "nn.Module: Net_0", 20, 50),
      event("python_function", "timm/models/net.py(80): forward", 21, 48),
      event("python_function", "nn.Module: Linear_12", 25, 15),
      event("python_function", "torch/nn/modules/linear.py(124): forward", 26, 14),
      event("python_function", "<built-in function linear>", 27, 13)};
  const Result<Trace> trace =
      ReadTraceBytes(fmt::format(R"({{"traceEvents": [{}]}})", fmt::join(events, ",")), "p.json");
  ASSERT_TRUE(trace.ok());
  const std::vector<Call>& calls = trace->processes.at(0).calls;
  EXPECT_EQ(CallSite(trace->names, calls.at(0).stack),
            "timm/models/net.py:80 in forward (my (old) code/train.py:4)");
  EXPECT_THAT(ScopeLabels(trace->names, calls[0].stack),
              ElementsAre(Pair("operator", "aten::linear"), Pair("module", "Net.Linear"),
                          Pair("phase", "forward")));
  EXPECT_EQ(CallSite(trace->names, calls.at(1).stack), "my (old) code/train.py:4 in main");
  EXPECT_THAT(ScopeLabels(trace->names, calls[1].stack), testing::IsEmpty());
}

TEST(ImportedScopes, TheFsdpSnapshotNamesItsLibraryLineAndItsBackwardNodes) {
  SKIP_WITHOUT_REAL_DATA();
  const Result<Trace> trace = OpenTrace(RealDataPath("snapshots/fsdp2-3streams.pickle"));
  ASSERT_TRUE(trace.ok());
  const Process& process = trace->processes.at(0);
  const BlockHistory history = BlockHistory::OfDevice(process, 0);
  const std::vector<MemoryOwner> owners = OwnersAtPeak(history, trace->names);
  ASSERT_GE(owners.size(), 3);
  EXPECT_EQ(BriefSite(trace->names, owners[0].site),
            "torchtitan/models/attention.py:191 (train.py:233)");
  EXPECT_EQ(owners[0].bytes / kMiB, 1560);
  EXPECT_THAT(CallSite(trace->names, owners[1].site), testing::EndsWith("SoftmaxBackward0"));
  EXPECT_EQ(CallSite(trace->names, owners[2].site), "BmmBackward0");
  EXPECT_EQ((owners[1].bytes + owners[2].bytes) / kMiB, 770);

  EXPECT_GE(RolesAtPeak(history, trace->names).value().of(MemoryRole::kActivations),
            owners[0].bytes);
  EXPECT_EQ(TechniquesOf(process, trace->names).sharding, "FSDP2");
}

TEST(ImportedScopes, EveryKernelOfARealProfileHasItsOperatorAndStack) {
  SKIP_WITHOUT_REAL_DATA();
  const Result<Trace> trace = OpenTrace(RealDataPath("more/h100-timesformer-stacks.json.gz"));
  ASSERT_TRUE(trace.ok());
  const Names& names = trace->names;
  const Process& process = trace->processes.at(0);
  std::set<std::pair<std::string_view, std::string>> seen;
  for (const Operation& operation : process.operations) {
    if (operation.kind != OperationKind::Kernel) continue;
    const StackId stack = process.calls.at(operation.call).stack;
    ASSERT_THAT(names[names.scope(stack).op], testing::StartsWith("aten::"));
    seen.emplace(names[names.scope(stack).op], CallSite(names, names.stack(stack).front()));
  }
  EXPECT_THAT(seen, testing::Contains(Pair(
                        "aten::cat",
                        "transformers/models/timesformer/modeling_timesformer.py:320 in forward")));
}

}  // namespace
}  // namespace gpurewind::test
