#include "recorder/sandbox/capped_run.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/cgroup.h"
#include "base/file.h"
#include "recorder/supervisor/argument_vector.h"
#include "recorder/supervisor/descendants.h"
#include "recorder/supervisor/inherited_files.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/stacks.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::recorder {
namespace {

constexpr useconds_t kLookEveryMicroseconds = 50'000;
constexpr Time kAskIfStuckEvery = 5 * kSecond;
// For the supervisor to store the rest, once the job is gone.
constexpr Time kMaxFinish = 60 * kSecond;

pid_t StartWithLog(const std::vector<std::string>& command, const File& log) {
  const std::vector<char*> arguments = ArgumentVector(command);
  const std::vector<int> inherited = InheritedFiles();
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // An open file would be a way out of the sandbox.
  for (const int file : inherited) close(file);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log.descriptor(), stream);
  // If the machine runs short all the same, this job is the first to go.
  std::ignore = write(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "1000", 4);
  execv(arguments[0], arguments.data());
  _exit(127);
}

std::vector<pid_t> Descendants() {
  return PidsOf(FindDescendants(getpid(), [](pid_t) { return false; }));
}

// The supervisor gives the job alone its rings.
std::vector<pid_t> JobProcesses() {
  std::vector<pid_t> job;
  const Parents parents = FindDescendants(getpid(), [](pid_t) { return false; });
  for (const pid_t pid : PidsOf(parents)) {
    for (auto at = parents.find(pid); at != parents.end(); at = parents.find(at->second)) {
      if (VariableIn(ReadProcFile(at->first, "environ"), schema::kRingFolderVariable).empty())
        continue;
      job.push_back(pid);
      break;
    }
  }
  return job;
}

// Forked workers share pages, which takes long to find out, so that is asked only past the cap.
int64_t HostMemoryOf(const Sandbox& sandbox, const std::vector<pid_t>& job, int64_t cap) {
  const int64_t files = job.empty() ? 0 : sandbox.BytesWritten(job.front());
  int64_t resident = files;
  for (const pid_t pid : job) {
    resident += KeyedNumber(ReadProcFile(pid, "status"), "RssAnon").value_or(0);
  }
  if (resident <= cap) return resident;
  int64_t proportional = files;
  for (const pid_t pid : job) proportional += MemoryOf(pid).value_or(ProcessMemory()).proportional;
  return std::min(resident, proportional);
}

bool HasEnded(pid_t child) {
  bool has_ended = false;
  for (pid_t pid = 0; (pid = waitpid(-1, nullptr, WNOHANG)) > 0;) has_ended |= pid == child;
  return has_ended;
}

void SignalAll(const std::vector<pid_t>& pids, int signal) {
  for (const pid_t pid : pids) kill(pid, signal);
}

}  // namespace

Result<CappedRun> RunCapped(const Sandbox& sandbox, const std::vector<std::string>& command,
                            const std::filesystem::path& log, const Caps& caps) {
  using Cap = CappedRun::Cap;
  ASSIGN_OR_RETURN(const File output, File::Open(log, O_WRONLY | O_CREAT | O_APPEND));
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = StartWithLog(command, output);
  if (child < 0) return SystemError(command[0], "start");

  CappedRun run;
  const Time start = schema::Now();
  Time asked = start;
  Time capped = kNever;
  for (; !HasEnded(child); usleep(kLookEveryMicroseconds)) {
    const Time now = schema::Now();
    const std::vector<pid_t> job = JobProcesses();
    if (run.cap != Cap::kNone) {
      if (now - capped > kMaxFinish) break;
      SignalAll(job, SIGKILL);
      continue;
    }
    run.peak_host_memory =
        std::max(run.peak_host_memory, HostMemoryOf(sandbox, job, caps.host_memory));
    if (run.peak_host_memory > caps.host_memory) {
      run.cap = Cap::kHostMemory;
    } else if (now - start > caps.time) {
      run.cap = Cap::kTime;
    } else if (now - asked > kAskIfStuckEvery) {
      if (caps.is_stuck()) run.cap = Cap::kStuck;
      asked = schema::Now();
    }
    if (run.cap == Cap::kNone) continue;
    // It must take no more memory while its stacks are read.
    SignalAll(job, SIGSTOP);
    EvidenceLog unused;
    run.stacks = TakeStacks(job, StackDepth::kPython, false, unused);
    capped = schema::Now();
  }
  for (const Time end = schema::Now() + kMaxFinish; schema::Now() < end; usleep(1000)) {
    HasEnded(child);
    const std::vector<pid_t> left = Descendants();
    if (left.empty()) break;
    SignalAll(left, SIGKILL);
  }
  return run;
}

int64_t DefaultHostMemoryCap() {
  const int64_t available =
      KeyedNumber(ReadKernelFile("/proc/meminfo"), "MemAvailable").value_or(kMaxValue);
  return std::min(UsableMemory(), available) / 5 * 4;
}

}  // namespace gpurewind::recorder
