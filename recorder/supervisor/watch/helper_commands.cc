#include "recorder/supervisor/watch/helper_commands.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "base/kernel_text.h"
#include "recorder/stack_request.h"
#include "recorder/supervisor/argument_vector.h"
#include "recorder/supervisor/inherited_files.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMaxAtOnce = 8;
constexpr size_t kMaxOutput = 16 << 20;
constexpr int kPollMilliseconds = 20;
// Long enough for any scan or notice of it to have been dealt with.
constexpr Time kRememberedFor = 5 * kSecond;

std::mutex helpers_mutex;
std::map<pid_t, Time> helper_until;
int tracer_parent = -1;  // a socket

// `streams` become its standard input, output and error; -1 leaves one as it is. Gives errno.
int SpawnChild(const CommandLine& command, const std::array<int, 3>& streams, pid_t& pid) {
  const std::vector<char*> arguments = ArgumentVector(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    if (streams[stream] >= 0) posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
  }
  for (const int file : InheritedFiles()) posix_spawn_file_actions_addclose(&actions, file);
  // In a group of its own, so that Ctrl-Z cannot stop it while it holds a thread of the job.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  const int error =
      posix_spawn(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// False if there is no such parent, or no longer.
bool AskTracerParent(const CommandLine& command, int out, int err, pid_t& pid) {
  std::string words;
  for (const std::string& word : command) words += word + '\0';
  StackRequest request(words.data(), words.size(), {out, err});
  if (tracer_parent < 0) return false;
  if (sendmsg(tracer_parent, request.message(), MSG_NOSIGNAL) > 0 &&
      recv(tracer_parent, &pid, sizeof pid, 0) == sizeof pid) {
    return pid > 0;
  }
  close(std::exchange(tracer_parent, -1));
  return false;
}

class RunningHelper {
 public:
  RunningHelper(const CommandLine& command, Time limit, HelperRights rights, HelperOutput& output)
      : deadline_(schema::Now() + limit), texts_{&output.out, &output.err} {
    int out[2] = {-1, -1};
    int err[2] = {-1, -1};
    const bool has_pipes = pipe2(out, O_CLOEXEC) == 0 && pipe2(err, O_CLOEXEC) == 0;
    const int error = has_pipes ? Spawn(command, rights, out[1], err[1]) : errno;
    if (error != 0) output.err = fmt::format("cannot run: {}", std::strerror(error));
    close(out[1]);
    close(err[1]);
    pipes_[0] = out[0];
    pipes_[1] = err[0];
  }

  ~RunningHelper() {
    // An open pipe shows that the pid is still this helper's.
    if (pid_ > 0 && !ReadAvailable()) kill(pid_, SIGKILL);
    for (const int pipe : pipes_) close(pipe);
    const std::lock_guard lock(helpers_mutex);
    const Time now = schema::Now();
    std::erase_if(helper_until, [&](const auto& helper) { return helper.second < now; });
    if (pid_ > 0) helper_until[pid_] = now + kRememberedFor;
  }

  RunningHelper(const RunningHelper&) = delete;
  RunningHelper& operator=(const RunningHelper&) = delete;

  void AddPipesTo(std::vector<pollfd>& wanted) const {
    for (const int pipe : pipes_) wanted.push_back({pipe, POLLIN, 0});
  }

  bool IsOver() { return ReadAvailable() || schema::Now() > deadline_; }

 private:
  int Spawn(const CommandLine& command, HelperRights rights, int out, int err) {
    const std::lock_guard lock(helpers_mutex);
    const bool has_started =
        rights == HelperRights::kMayTrace && AskTracerParent(command, out, err, pid_);
    const int error = has_started ? 0 : SpawnChild(command, {-1, out, err}, pid_);
    if (error != 0) {
      pid_ = -1;
      return error;
    }
    helper_until[pid_] = kNever;
    // It shares the job's memory limit, and must be the first to go.
    std::ofstream(fmt::format("/proc/{}/oom_score_adj", pid_)) << 1000;
    return 0;
  }

  // True once both pipes have ended.
  bool ReadAvailable() {
    for (size_t i = 0; i < std::size(pipes_); ++i) {
      for (pollfd ready{pipes_[i], POLLIN, 0}; pipes_[i] >= 0 && poll(&ready, 1, 0) > 0;) {
        char buffer[1 << 14];
        const ssize_t size = read(pipes_[i], buffer, sizeof buffer);
        if (size <= 0) close(std::exchange(pipes_[i], -1));
        if (size <= 0 || texts_[i]->size() > kMaxOutput) break;
        texts_[i]->append(buffer, size);
      }
    }
    return pipes_[0] < 0 && pipes_[1] < 0;
  }

  pid_t pid_ = -1;
  Time deadline_;
  int pipes_[2] = {-1, -1};
  std::string* texts_[2];
};

}  // namespace

fs::path FindHelper(std::string_view name) {
  std::vector<fs::path> folders = {OwnExecutable().parent_path().parent_path() / "lib/gpurewind"};
  if (const char* path = std::getenv("PATH")) {
    for (const std::string_view folder : SplitAt(':', path)) folders.emplace_back(folder);
  }
  for (const fs::path& folder : folders) {
    if (access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  return {};
}

pid_t StartTracerParent() {
  const fs::path program = FindHelper("gpurewind-stacks");
  int ends[2];
  if (program.empty() || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return 0;
  constexpr timeval kMaxAnswer{.tv_sec = 2};
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &kMaxAnswer, sizeof kMaxAnswer);
  const std::lock_guard lock(helpers_mutex);
  pid_t pid = 0;
  // It must hold none of the job's streams open.
  const bool has_started = SpawnChild({program, "--serve"}, {ends[1], ends[1], ends[1]}, pid) == 0;
  close(ends[1]);
  if (!has_started) {
    close(ends[0]);
    return 0;
  }
  tracer_parent = ends[0];
  helper_until[pid] = kNever;
  return pid;
}

std::vector<HelperOutput> RunHelpers(const std::vector<CommandLine>& commands, Time limit,
                                     const std::atomic<bool>& cancel, HelperRights rights) {
  const size_t at_once = std::clamp(std::thread::hardware_concurrency(), 2U, kMaxAtOnce);
  std::vector<HelperOutput> outputs(commands.size());
  std::list<RunningHelper> running;
  for (size_t next = 0; !cancel && (next < commands.size() || !running.empty());) {
    for (; next < commands.size() && running.size() < at_once; ++next) {
      running.emplace_back(commands[next], limit, rights, outputs[next]);
    }
    std::vector<pollfd> pipes;
    for (const RunningHelper& helper : running) helper.AddPipesTo(pipes);
    poll(pipes.data(), pipes.size(), kPollMilliseconds);
    running.remove_if([](RunningHelper& helper) { return helper.IsOver(); });
  }
  running.clear();
  return outputs;
}

bool IsHelper(pid_t pid) {
  const std::lock_guard lock(helpers_mutex);
  const auto helper = helper_until.find(pid);
  return helper != helper_until.end() && schema::Now() <= helper->second;
}

}  // namespace gpurewind::recorder
