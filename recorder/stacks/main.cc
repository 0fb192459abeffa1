// gpurewind-stacks PID: prints each thread's native stack, unwound by elfutils.
//
// eu-stack attaches with SIGSTOP, which stays pending if it is killed while a thread is in
// uninterruptible I/O, and then stops the job. PTRACE_SEIZE leaves nothing behind.
//
// Output: "thread TID", then a line for each frame, innermost first: a tab, the module, a tab, the
// function. A line that starts with "error " says why a thread has no frames.
#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kMostFrames = 64;
constexpr std::chrono::seconds kLongestWaitForStop{2};

using Addresses = std::vector<Dwarf_Addr>;

int AddFrame(Dwfl_Frame* frame, void* data) {
  auto& addresses = *static_cast<Addresses*>(data);
  Dwarf_Addr address = 0;
  bool is_innermost = false;
  if (!dwfl_frame_pc(frame, &address, &is_innermost)) return DWARF_CB_ABORT;
  // A return address may already belong to the next function.
  addresses.push_back(is_innermost ? address : address - 1);
  return addresses.size() < kMostFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

bool CanBeStopped(const std::filesystem::path& task) {
  std::string stat;
  std::getline(std::ifstream(task / "stat"), stat, '\0');
  const size_t state = stat.rfind(')') + 2;
  return state < stat.size() && stat[state] != 'D' && stat[state] != 'Z';
}

// Holds the thread only while it is unwound. False if it could not be let go, which takes our exit.
bool Unwind(Dwfl* dwfl, pid_t thread, Addresses& addresses) {
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) {
    if (errno != ESRCH) std::printf("error ptrace: %s\n", std::strerror(errno));
    return true;
  }
  ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitForStop;
  int status = 0;
  pid_t changed = 0;
  while ((changed = waitpid(thread, &status, __WALL | WNOHANG)) == 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  if (changed < 0 || !WIFSTOPPED(status)) return true;
  dwfl_getthread_frames(dwfl, thread, AddFrame, &addresses);
  // If a signal got there before our interrupt, it is the job's, and must still arrive.
  const bool is_our_stop = status >> 16 != 0;
  ptrace(PTRACE_DETACH, thread, nullptr, static_cast<long>(is_our_stop ? 0 : WSTOPSIG(status)));
  return true;
}

// dwfl_module_addrname passes over all of a module's symbols each time, and PyTorch has a million.
class Functions {
 public:
  explicit Functions(Dwfl_Module* module) {
    for (int index = 1, count = dwfl_module_getsymtab(module); index < count; ++index) {
      GElf_Sym symbol{};
      GElf_Addr start = 0;
      const char* name =
          dwfl_module_getsym_info(module, index, &symbol, &start, nullptr, nullptr, nullptr);
      if (name != nullptr && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0) {
        entries_.push_back({start, start + symbol.st_size, name});
      }
    }
    std::ranges::sort(entries_, {}, &Entry::start);
  }

  const char* NameAt(Dwarf_Addr address) const {
    const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
    return after != entries_.begin() && address < after[-1].end ? after[-1].name : "";
  }

 private:
  struct Entry {
    Dwarf_Addr start;
    Dwarf_Addr end;
    const char* name;
  };

  std::vector<Entry> entries_;
};

std::string Describe(Dwfl* dwfl, Dwarf_Addr address, std::map<Dwfl_Module*, Functions>& modules) {
  Dwfl_Module* module = dwfl_addrmodule(dwfl, address);
  if (module == nullptr) return "\t\t";
  const std::string path =
      dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  std::string function = modules.try_emplace(module, module).first->second.NameAt(address);
  function.erase(std::min(function.find('@'), function.size()));
  if (function.starts_with("_Z")) {
    char* readable = abi::__cxa_demangle(function.c_str(), nullptr, nullptr, nullptr);
    if (readable != nullptr) function = readable;
    std::free(readable);
  }
  return '\t' + path + '\t' + function;
}

// Separate debug files are slow to load, and elfutils would ask a server for them.
int NoDebugFile(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word,
                char**) {
  return -1;
}

}  // namespace

int main(int argc, char** argv) {
  const auto pid = static_cast<pid_t>(argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0);
  if (pid <= 0) {
    std::fputs("usage: gpurewind-stacks PID\n", stderr);
    return 2;
  }
  const Dwfl_Callbacks callbacks{.find_elf = dwfl_linux_proc_find_elf,
                                 .find_debuginfo = NoDebugFile};
  Dwfl* dwfl = dwfl_begin(&callbacks);
  int error = dwfl != nullptr ? dwfl_linux_proc_report(dwfl, pid) : -1;
  if (error == 0) error = dwfl_report_end(dwfl, nullptr, nullptr);
  if (error == 0) error = dwfl_linux_proc_attach(dwfl, pid, /*assume_ptrace_stopped=*/true);
  if (error != 0) {
    std::printf("error %s\n", error > 0 ? std::strerror(error) : dwfl_errmsg(-1));
    return 1;
  }

  std::map<Dwfl_Module*, Functions> modules;
  std::error_code failure;
  for (std::filesystem::directory_iterator task("/proc/" + std::to_string(pid) + "/task", failure),
       end;
       !failure && task != end; task.increment(failure)) {
    if (!CanBeStopped(task->path())) continue;
    const auto thread =
        static_cast<pid_t>(std::strtol(task->path().filename().c_str(), nullptr, 10));
    Addresses addresses;
    if (!Unwind(dwfl, thread, addresses)) break;
    std::printf("thread %d\n", thread);
    for (const Dwarf_Addr address : addresses) std::puts(Describe(dwfl, address, modules).c_str());
    std::fflush(stdout);
  }
  dwfl_end(dwfl);
  return 0;
}
