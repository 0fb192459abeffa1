// `doctor --run`: records small jobs on the device, and finds the flags with which they finish.
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "recorder/doctor/checks.h"
#include "recorder/layers.h"
#include "recorder/supervisor/argument_vector.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder::doctor {
namespace {

namespace fs = std::filesystem;
using Flags = std::vector<std::string>;

// A first import of PyTorch from a shared file system can take minutes.
constexpr Time kMaxUnrecorded = 300 * kSecond;
constexpr Time kMinPatience = 10 * kSecond;
constexpr int kMaxSlowdown = 4;

// Only PyTorch exercises the allocator's events and call sites.
constexpr char kPyTorchJob[] = R"(
import torch
x = torch.arange(1024.0).pin_memory().cuda(non_blocking=True)
with torch.cuda.nvtx.range("trial"):
    for _ in range(100):
        y = x * 2
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 2
graph.replay()
assert x.cpu()[7] == 7
)";

std::string LastLineOf(const fs::path& log) {
  std::string last;
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) last = line;
  }
  return last;
}

// Says how it failed, or nothing.
std::optional<std::string> FailureOf(const CommandLine& command, Time limit, const fs::path& log) {
  const std::vector<char*> arguments = ArgumentVector(command);
  const pid_t child = fork();
  if (child < 0) return "could not start";
  if (child == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(file, stream);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  int status = 0;
  for (const Time start = schema::Now(); waitpid(child, &status, WNOHANG) == 0; usleep(10'000)) {
    if (schema::Now() - start < limit) continue;
    // A process that holds a hung device can take long to go, so nobody waits for it.
    kill(-child, SIGKILL);
    return fmt::format("did not finish in {} s", limit / kSecond);
  }
  if (WIFSIGNALED(status)) return fmt::format("crashed ({})", strsignal(WTERMSIG(status)));
  if (status == 0) return std::nullopt;
  return fmt::format("exited with code {}", WEXITSTATUS(status));
}

class Trial {
 public:
  Trial(const fs::path& folder, CommandLine job) : folder_(folder), job_(std::move(job)) {}

  std::optional<std::string> FailureUnrecorded() {
    const Time start = schema::Now();
    const std::optional<std::string> failure = FailureOf(job_, kMaxUnrecorded, log_);
    limit_ = kMinPatience + kMaxSlowdown * (schema::Now() - start);
    return failure ? std::optional(*failure + ": " + LastLineOf(log_)) : std::nullopt;
  }

  std::optional<std::string> FailureWith(const Flags& flags) {
    std::string attempt = folder_ / "attempt-XXXXXX";
    if (mkdtemp(attempt.data()) == nullptr) return "could not start";
    const fs::path trace = fs::path(attempt) / "trial.rewind";
    CommandLine command = {OwnExecutable(), "record", "-o", trace, "--rings", attempt};
    command.insert(command.end(), flags.begin(), flags.end());
    command.emplace_back("--");
    command.insert(command.end(), job_.begin(), job_.end());
    if (std::optional<std::string> failure = FailureOf(command, limit_, log_)) return failure;

    const std::string text =
        RunHelpers({{OwnExecutable(), "report", "--json", trace}}, limit_, false)[0].out;
    const nlohmann::json report = nlohmann::json::parse(text, nullptr, false);
    if (!report.contains("devices") || report["devices"].empty()) return "was not recorded";
    gaps_ = report["not_covered"];
    // The other checks speak of those.
    std::erase_if(gaps_, [](const std::string& gap) { return gap.starts_with("evidence from"); });
    return std::nullopt;
  }

  // Of the last recording that finished.
  const std::vector<std::string>& gaps() const { return gaps_; }

 private:
  fs::path folder_;
  fs::path log_ = folder_ / "log";
  CommandLine job_;
  Time limit_ = 0;
  std::vector<std::string> gaps_;
};

// Adds to `flags` one layer's at a time until the job finishes, and then takes back those that it
// can do without. False if it never finishes.
bool DropLayers(Trial& trial, Flags& flags) {
  Flags all = {"--device-times=off"};
  for (const LayerSwitch& each : kLayerSwitches) all.emplace_back(each.flag);
  all.emplace_back("--no-stderr");
  std::erase_if(all, [&](const std::string& flag) { return std::ranges::count(flags, flag) > 0; });
  for (size_t added = 0; added < all.size(); ++added) {
    flags.push_back(all[added]);
    if (trial.FailureWith(flags)) continue;
    for (const std::string& earlier : std::span(all).first(added)) {
      Flags fewer = flags;
      std::erase(fewer, earlier);
      if (!trial.FailureWith(fewer)) flags = fewer;
    }
    return true;
  }
  return false;
}

Check RunIn(const fs::path& folder, const PythonFacts& python) {
  const fs::path program = FindHelper("gpurewind-trial");
  if (program.empty()) {
    return Missing("gpurewind-trial is not installed",
                   "install gpurewind again, with lib/gpurewind/");
  }
  std::vector<std::pair<std::string, CommandLine>> jobs = {
      {"a CUDA program", {program, CuptiOfJob(python)}}};
  if (TorchAllocator(python).state != Check::State::kMissing) {
    jobs.push_back({"a PyTorch program", {python.at("program"), "-c", kPyTorchJob}});
  }
  Flags flags;
  std::vector<std::string> names;
  std::vector<std::string> failures;
  std::vector<std::string> gaps;
  for (const auto& [name, command] : jobs) {
    Trial trial(folder, command);
    if (const std::optional<std::string> failure = trial.FailureUnrecorded()) {
      return Missing(fmt::format("without the recorder, {} {}", name, *failure),
                     "mend the driver or the job's environment first");
    }
    if (const std::optional<std::string> failure = trial.FailureWith(flags)) {
      failures.push_back(fmt::format("under the recorder, {} {}", name, *failure));
      if (!DropLayers(trial, flags)) {
        return Missing(failures.back() + ", and fails with every layer off too",
                       "run jobs here without record, and report this as a fault of gpurewind");
      }
    }
    names.push_back(name);
    gaps = trial.gaps();
  }
  if (!failures.empty()) {
    return Limited(fmt::to_string(fmt::join(failures, "; ")),
                   fmt::format("record with {}", fmt::join(flags, " ")));
  }
  return Ok(fmt::format("with the default flags, recorded kernels, copies and a graph of {}{}{}",
                        fmt::join(names, " and "),
                        gaps.empty() ? "" : "; not covered: ", fmt::join(gaps, "; ")));
}

}  // namespace

Check TrialRun(const PythonFacts& python, const fs::path& ring_parent) {
  std::string folder = ring_parent / "doctor-of-gpurewind-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return Missing(fmt::format("{}: {}", ring_parent.string(), std::strerror(errno)),
                   "name another tmpfs with --rings");
  }
  Check check = RunIn(folder, python);
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  return check;
}

}  // namespace gpurewind::recorder::doctor
