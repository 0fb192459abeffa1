#include "recorder/supervisor/watch/stacks.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/kernel_text.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Threads = std::vector<ThreadStacks>;

constexpr Time kHelperLimit = 30 * kSecond;
constexpr size_t kMaxPythonFrames = 128;
constexpr size_t kMaxName = 400;
// Without stopping the process, py-spy may catch a stack in the middle of a change.
constexpr int kPythonAttempts = 3;

// Before anything disturbs them.
Threads ReadThreads(pid_t pid) {
  Threads threads;
  std::error_code error;
  for (fs::directory_iterator task(fmt::format("/proc/{}/task", pid), error), end;
       !error && task != end; task.increment(error)) {
    const std::optional<ProcessStatus> status = ParseStatus(ReadKernelFile(task->path() / "stat"));
    if (!status || status->state == 'Z') continue;
    const std::string place = ReadKernelFile(task->path() / "wchan");
    threads.push_back({pid, LeadingNumber(task->path().filename().native()).value_or(0),
                       status->name, status->state + (place.size() > 1 ? ' ' + place : "")});
  }
  return threads;
}

bool IsAlive(pid_t pid) {
  const std::optional<ProcessStatus> status = StatusOf(pid);
  return status && status->state != 'Z' && status->resident > 0;
}

bool RunsPython(pid_t pid) {
  std::error_code ignored;
  const fs::path program = fs::read_symlink(fmt::format("/proc/{}/exe", pid), ignored);
  return program.filename().native().starts_with("python") ||
         ReadProcFile(pid, "maps").find("/libpython3") != std::string::npos;
}

template <typename T>
T FieldOf(const Json& object, const char* key) {
  const auto field = object.find(key);
  const bool fits = field != object.end() &&
                    (std::is_integral_v<T> ? field->is_number_integer() : field->is_string());
  return fits ? field->get<T>() : T();
}

// False if the text is not py-spy's list of threads.
bool AddPythonStacks(pid_t pid, const std::string& text, Threads& threads) {
  const Json dump = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!dump.is_array()) return false;
  for (const Json& entry : dump) {
    if (!entry.contains("frames")) continue;
    const auto name = FieldOf<std::string>(entry, "thread_name");
    auto thread =
        std::ranges::find(threads, FieldOf<int64_t>(entry, "os_thread_id"), &ThreadStacks::thread);
    // Python knows the kernel's ids only from 3.11 on.
    if (thread == threads.end() || thread->thread == 0) {
      const bool is_main = name == "MainThread" || dump.size() == 1;
      thread = is_main ? std::ranges::find(threads, pid, &ThreadStacks::thread) : threads.end();
    }
    if (thread == threads.end()) thread = threads.insert(threads.end(), {pid});
    if (!name.empty()) thread->name = name;
    for (const Json& frame : entry["frames"]) {
      if (thread->python.size() == kMaxPythonFrames) break;
      thread->python.push_back({FieldOf<std::string>(frame, "filename"),
                                FieldOf<std::string>(frame, "name"),
                                FieldOf<uint32_t>(frame, "line")});
    }
  }
  return true;
}

// Gives the first error.
std::string AddNativeStacks(std::string_view text, Threads& threads) {
  constexpr std::string_view kThread = "thread ";
  constexpr std::string_view kCall = "call ";
  constexpr std::string_view kError = "error ";
  std::string error;
  auto thread = threads.end();
  for (const std::string_view line : SplitAt('\n', text)) {
    if (line.starts_with(kThread)) {
      thread = std::ranges::find(threads, LeadingNumber(line.substr(kThread.size())).value_or(-1),
                                 &ThreadStacks::thread);
    } else if (line.starts_with(kCall) && thread != threads.end()) {
      for (const std::string_view word : SplitAt(' ', line.substr(kCall.size()))) {
        const int64_t number = LeadingNumber(word).value_or(-1);
        if (thread->system_call) thread->awaited_files.insert(static_cast<int>(number));
        if (!thread->system_call) thread->system_call = number;
      }
    } else if (line.starts_with(kError)) {
      if (error.empty()) error = line.substr(kError.size());
    } else if (const size_t tab = line.rfind('\t');
               thread != threads.end() && line[0] == '\t' && tab > 0) {
      thread->native.push_back(
          {std::string(line.substr(1, tab - 1)), std::string(line.substr(tab + 1, kMaxName))});
    }
  }
  return error;
}

std::string FirstLine(std::string_view text) {
  return std::string(text.substr(0, std::min(text.find('\n'), kMaxName)));
}

void TakePythonStacks(std::map<pid_t, Threads>& processes, const std::atomic<bool>& cancel,
                      EvidenceLog& log) {
  std::vector<pid_t> wanted;
  for (const auto& [pid, threads] : processes) {
    if (RunsPython(pid)) wanted.push_back(pid);
  }
  const fs::path program = FindHelper("py-spy");
  if (program.empty()) {
    if (!wanted.empty()) log.NoteMissing("Python stacks: py-spy is not installed");
    return;
  }
  for (int attempt = 1; attempt <= kPythonAttempts && !wanted.empty(); ++attempt) {
    std::vector<CommandLine> commands;
    commands.reserve(wanted.size());
    for (const pid_t pid : wanted) {
      commands.push_back(
          {program, "dump", "--json", "--nonblocking", "--pid", std::to_string(pid)});
    }
    const std::vector<HelperOutput> outputs =
        RunHelpers(commands, kHelperLimit, cancel, HelperRights::kMayTrace);
    std::vector<pid_t> failed;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const pid_t pid = wanted[i];
      if (AddPythonStacks(pid, outputs[i].out, processes[pid]) || cancel || !IsAlive(pid)) continue;
      if (attempt < kPythonAttempts && !outputs[i].err.empty()) {
        failed.push_back(pid);
      } else {
        log.NoteMissing("Python stacks: py-spy: " +
                        (outputs[i].err.empty() ? "no answer" : FirstLine(outputs[i].err)));
      }
    }
    wanted = std::move(failed);
  }
}

void TakeNativeStacks(std::map<pid_t, Threads>& processes, bool may_stop,
                      const std::atomic<bool>& cancel, EvidenceLog& log) {
  const fs::path program = FindHelper("gpurewind-stacks");
  if (program.empty()) {
    log.NoteMissing("native stacks: gpurewind-stacks is not installed");
    return;
  }
  std::vector<CommandLine> commands;
  commands.reserve(processes.size());
  for (const auto& [pid, threads] : processes) {
    CommandLine& command = commands.emplace_back(CommandLine{program});
    if (may_stop) command.emplace_back("--may-stop");
    command.push_back(std::to_string(pid));
  }
  const std::vector<HelperOutput> outputs =
      RunHelpers(commands, kHelperLimit, cancel, HelperRights::kMayTrace);
  auto output = outputs.begin();
  for (auto& [pid, threads] : processes) {
    std::string error = AddNativeStacks(output->out, threads);
    if (error.empty()) error = FirstLine(output->err);
    if (!error.empty() && IsAlive(pid)) log.NoteMissing("native stacks: " + error);
    ++output;
  }
}

}  // namespace

Threads TakeStacks(const std::vector<pid_t>& pids, StackDepth depth,
                   const std::atomic<bool>& cancel, EvidenceLog& log) {
  std::map<pid_t, Threads> processes;
  for (const pid_t pid : pids) {
    if (Threads threads = ReadThreads(pid); !threads.empty()) processes[pid] = std::move(threads);
  }
  TakePythonStacks(processes, cancel, log);
  if (depth != StackDepth::kPython)
    TakeNativeStacks(processes, depth == StackDepth::kNative, cancel, log);
  Threads all;
  for (auto& [pid, threads] : processes) {
    for (ThreadStacks& thread : threads) {
      // A pool's idle threads say nothing without a stack.
      if (depth != StackDepth::kPython || thread.thread == pid || !thread.python.empty()) {
        all.push_back(std::move(thread));
      }
    }
  }
  return all;
}

}  // namespace gpurewind::recorder
