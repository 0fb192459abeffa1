// gpurewind-stacks [--may-stop] PID: prints each thread's native stack. Without the flag it only
// reads memory, and so sees only threads that sleep. For --serve, see serve.h.
//
// Output: "thread TID"; if it sleeps, "call", the system call's number and the descriptors that it
// waits on; then a line for each frame, innermost first: a tab, the module, a tab, the function. A
// line that starts with "error " says why a thread has no frames.
#include <cxxabi.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <utility>

#include "recorder/stacks/serve.h"
#include "recorder/stacks/unwinder.h"

namespace gpurewind::recorder::stacks {
namespace {

namespace fs = std::filesystem;

// A thread that polls may wake while its stack is read.
constexpr int kAttempts = 4;

bool CanBeStopped(const fs::path& task) {
  std::string stat;
  std::getline(std::ifstream(task / "stat"), stat, '\0');
  const size_t state = stat.rfind(')') + 2;
  return state < stat.size() && stat[state] != 'D' && stat[state] != 'Z';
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

int Fail(const char* why) {
  std::printf("error %s\n", why);
  return 1;
}

int PrintStacks(pid_t pid, bool may_stop) {
  const fs::path process = "/proc/" + std::to_string(pid);
  const int memory = open((process / "mem").c_str(), O_RDONLY);
  if (memory < 0) return Fail(std::strerror(errno));
  if (!may_stop && access((process / "syscall").c_str(), F_OK) != 0) {
    return Fail("this kernel shows none without stopping the job");
  }
  const Dwfl_Callbacks callbacks{.find_elf = dwfl_linux_proc_find_elf,
                                 .find_debuginfo = NoDebugFile};
  Dwfl* dwfl = dwfl_begin(&callbacks);
  Unwinder unwinder(memory);
  int error = dwfl != nullptr ? dwfl_linux_proc_report(dwfl, pid) : -1;
  if (error == 0) error = dwfl_report_end(dwfl, nullptr, nullptr);
  if (error == 0 && !unwinder.Attach(dwfl, pid)) error = -1;
  if (error != 0) return Fail(error > 0 ? std::strerror(error) : dwfl_errmsg(-1));

  std::map<Dwfl_Module*, Functions> modules;
  std::error_code failure;
  for (fs::directory_iterator task(process / "task", failure), end; !failure && task != end;
       task.increment(failure)) {
    const auto thread =
        static_cast<pid_t>(std::strtol(task->path().filename().c_str(), nullptr, 10));
    std::optional<BlockedCall> call = BlockedCallOf(*task);
    Addresses addresses;
    for (int attempt = 0; attempt < kAttempts && addresses.empty(); ++attempt) {
      if (call) addresses = unwinder.FromCall(thread, *call);
      const std::optional<BlockedCall> before = std::exchange(call, BlockedCallOf(*task));
      if (call != before) addresses.clear();
    }
    std::printf("thread %d\n", thread);
    if (call) {
      std::printf("call %ld", call->number);
      for (const int file : AwaitedFiles(*call, *task, memory)) std::printf(" %d", file);
      std::puts("");
    }
    if (may_stop && (!call || SurvivesStop(*call)) && CanBeStopped(*task)) {
      if (std::optional<Addresses> whole = unwinder.ByStopping(thread)) {
        addresses = std::move(*whole);
      } else if (errno == ETIMEDOUT) {
        break;
      } else if (errno != ESRCH && addresses.empty()) {
        std::printf("error ptrace: %s\n", std::strerror(errno));
      }
    }
    for (const Dwarf_Addr address : addresses) std::puts(Describe(dwfl, address, modules).c_str());
    std::fflush(stdout);
  }
  dwfl_end(dwfl);
  return 0;
}

}  // namespace
}  // namespace gpurewind::recorder::stacks

int main(int argc, char** argv) {
  const std::string_view flag = argc > 1 ? argv[1] : "";
  if (flag == "--serve") return gpurewind::recorder::stacks::Serve();
  const bool may_stop = flag == "--may-stop";
  const long pid = argc == (may_stop ? 3 : 2) ? std::strtol(argv[argc - 1], nullptr, 10) : 0;
  if (pid > 0) return gpurewind::recorder::stacks::PrintStacks(static_cast<pid_t>(pid), may_stop);
  std::fputs("usage: gpurewind-stacks [--may-stop] PID\n", stderr);
  return 2;
}
