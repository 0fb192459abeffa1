#include "base/lists/launch_facts.h"
#include "tests/analysis/verdicts.h"

namespace gpurewind::test {
namespace {

// Each rank runs out of memory on a machine of its own, whose clock is known to 10 milliseconds.
analysis::Verdict FailAt(const std::vector<Time>& milliseconds) {
  Trace trace{{.facts = {{kOriginFact, kRecordedOrigin}}}};
  for (Index rank = 0; rank < milliseconds.size(); ++rank) {
    const StringId host = trace.names.Intern("node" + std::to_string(rank));
    trace.sessions.push_back({host, {{kClockErrorFact, "10000000"}}});
    JobBuilder job(trace, 1);
    job.process.devices[0].total_memory = kMiB;
    job.Memory(MemoryAction::OutOfMemory, 1000 * milliseconds[rank], 0, 2 * kMiB);
    std::tie(job.process.pid, job.process.rank, job.process.exit_code) = std::tuple(10, rank, 1);
    std::tie(job.process.host, job.process.session) = std::tuple(host, rank);
    job.process.end = JobBuilder::At(1000 * milliseconds[rank] + 1);
    trace.processes.push_back(job.process);
  }
  Normalize(trace);
  return analysis::Diagnose(trace, analysis::CheckAdvice::kNo);
}

TEST(FirstFailure, NamesAllRanksWithinTheClocksError) {
  EXPECT_THAT(FailAt({115, 100, 130}), Is("capacity", {0, 1}));
  EXPECT_THAT(FailAt({125, 100, 130}), Is("capacity", {1}));
}

}  // namespace
}  // namespace gpurewind::test
