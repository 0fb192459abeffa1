#include "tests/recorder/recorded_job.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "trace/formats/native/native.h"

namespace gpurewind::test {

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

RecordingTest::RecordingTest() {
  std::string name = "/dev/shm/gpurewind-test-XXXXXX";
  rings_ = mkdtemp(name.data());
}

RecordingTest::~RecordingTest() {
  std::error_code ignored;
  std::filesystem::remove_all(rings_, ignored);
}

Words RecordingTest::RecordCommand(const Words& job, const Words& flags) const {
  Words command = {BuildPath("bin/gpurewind"), "record", "-o", output_, "--rings", rings_};
  command.insert(command.end(), flags.begin(), flags.end());
  command.emplace_back("--");
  command.insert(command.end(), job.begin(), job.end());
  return command;
}

Words RecordingTest::ScenarioCommand(const Words& scenario, const Words& flags) const {
  Words job = scenario;
  job.insert(job.begin(), BuildPath("tests/cuda_job"));
  Words command = RecordCommand(job, flags);
  command.insert(command.begin(),
                 {BuildPath("bin/gpurewind-standin"), "--gpus", "2", "--memory", "256MiB", "--"});
  return command;
}

CommandResult RecordingTest::RecordScenario(const Words& scenario, const Words& flags,
                                            const Words& environment) {
  CommandResult result = RunCommand(ScenarioCommand(scenario, flags), environment);
  EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
  ReadTrace();
  return result;
}

void RecordingTest::ReadTrace() {
  Result<Trace> trace = ReadNativeFolder(output_);
  if (!trace.ok()) throw std::runtime_error(trace.status().message());
  trace_ = std::move(*trace);
}

bool RecordingTest::TryReadTrace() {
  Result<Trace> trace = ReadNativeFolder(output_);
  if (trace.ok()) trace_ = std::move(*trace);
  return trace.ok() && std::ranges::any_of(trace_.processes, &Process::is_job);
}

const Process& RecordingTest::job() const {
  const auto found = std::ranges::find(trace_.processes, true, &Process::is_job);
  if (found == trace_.processes.end()) throw std::runtime_error("the trace has no job");
  return *found;
}

std::vector<Call> RecordingTest::CallsNamed(std::string_view name, const Process* process) const {
  std::vector<Call> calls;
  for (const Call& call : (process != nullptr ? *process : job()).calls) {
    if (trace_.names[call.name] == name) calls.push_back(call);
  }
  return calls;
}

Words RecordingTest::Gaps() const {
  Words lines;
  const auto add = [&](const std::vector<Gap>& gaps) {
    for (const Gap& gap : gaps) {
      // These depend on the machine: on its cgroups, and on whether it allows ptrace.
      if (gap.kind == GapKind::NoHostEvidence) continue;
      lines.push_back(EnumNameGapKind(gap.kind) + (": " + Name(gap.reason)));
    }
  };
  add(trace_.gaps);
  for (const Process& process : trace_.processes) add(process.gaps);
  return lines;
}

}  // namespace gpurewind::test
