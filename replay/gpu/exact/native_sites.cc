#include "replay/gpu/exact/native_sites.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <ranges>

#include "replay/gpu/exact/attachments.h"
#include "trace/model/labels.h"

namespace gpurewind::replay::gpu {
namespace {

struct SourceFrame {
  std::string file;
  std::string function;
  uint32_t line = 0;
};

std::string OrEmpty(const char* text) { return text != nullptr ? text : ""; }

Dwarf_Word NumberOf(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value);
  return value;
}

// One program or library.
class Symbols {
 public:
  Symbols(const std::string& path, const stored::NativeFrame& recorded) : path_(path) {
    // Only what the file itself holds: the usual search may ask a server.
    static constexpr Dwfl_Callbacks kCallbacks = {.find_debuginfo = [](auto...) { return -1; }};
    struct stat file{};
    if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) ||
        file.st_size != recorded.file_size() || file.st_mtime != recorded.file_time()) {
      return;
    }
    session_.reset(dwfl_begin(&kCallbacks));
    if (session_ == nullptr) return;
    module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), -1, 0, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
  }

  // Innermost first; more than one where calls were inlined.
  std::vector<SourceFrame> FramesAt(uint64_t return_address) const {
    const Dwarf_Addr call = return_address - 1;
    std::vector<SourceFrame> frames;
    if (module_ != nullptr) frames = FromDebugInformation(call);
    if (!frames.empty()) return frames;
    const char* symbol = module_ != nullptr ? dwfl_module_addrname(module_, call) : nullptr;
    return {{fmt::format("{}+{:#x}", path_, call), KernelName(OrEmpty(symbol))}};
  }

 private:
  std::vector<SourceFrame> FromDebugInformation(Dwarf_Addr address) const {
    Dwarf_Addr bias = 0;
    Dwarf_Die* unit = dwfl_module_addrdie(module_, address, &bias);
    Dwarf_Line* place = unit != nullptr ? dwarf_getsrc_die(unit, address - bias) : nullptr;
    Dwarf_Files* files = nullptr;
    if (place == nullptr || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return {};
    int line = 0;
    dwarf_lineno(place, &line);
    SourceFrame next{OrEmpty(dwarf_linesrc(place, nullptr, nullptr)), "",
                     static_cast<uint32_t>(line)};
    std::vector<SourceFrame> frames;
    for (Dwarf_Die& function : FunctionsAt(*unit, address - bias) | std::views::reverse) {
      next.function = OrEmpty(dwarf_diename(&function));
      frames.push_back(next);
      next = {OrEmpty(dwarf_filesrc(files, NumberOf(function, DW_AT_call_file), nullptr, nullptr)),
              "", static_cast<uint32_t>(NumberOf(function, DW_AT_call_line))};
    }
    return frames;
  }

  // Outermost first. dwarf_getscopes would give where an inlined function is defined instead.
  static std::vector<Dwarf_Die> FunctionsAt(Dwarf_Die parent, Dwarf_Addr address) {
    Dwarf_Die child;
    for (int status = dwarf_child(&parent, &child); status == 0;
         status = dwarf_siblingof(&child, &child)) {
      const int tag = dwarf_tag(&child);
      const bool holds = dwarf_haspc(&child, address) > 0;
      if (!holds && tag != DW_TAG_namespace) continue;
      std::vector<Dwarf_Die> functions = FunctionsAt(child, address);
      if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) {
        functions.insert(functions.begin(), child);
      }
      if (!functions.empty()) return functions;
    }
    return {};
  }

  std::string path_;
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_{nullptr, dwfl_end};
  Dwfl_Module* module_ = nullptr;
};

bool IsCudaLibrary(std::string_view path) {
  const std::string name = std::filesystem::path(path).filename();
  return name.starts_with("libcu") || name.starts_with("libnccl");
}

// Drops what nvcc puts between `kernel<<<...>>>()` and the driver.
void DropLaunchStubs(std::vector<SourceFrame>& frames) {
  const auto stub = std::find_if(frames.rbegin(), frames.rend(), [](const SourceFrame& frame) {
    return frame.function.find("__device_stub_") != std::string::npos;
  });
  auto first = stub.base();
  if (stub != frames.rend() && first != frames.end()) {
    // The function that bears the kernel's own name, unless its call was the last thing it did.
    const std::string name = first->function.substr(0, first->function.find_first_of("<("));
    const std::string bare = name.substr(name.rfind(':') + 1);
    if (stub->function.find(std::to_string(bare.size()) + bare) != std::string::npos ||
        stub->function.find("__device_stub_" + bare) != std::string::npos) {
      ++first;
    }
  }
  first = std::find_if(first, frames.end(), [](const SourceFrame& frame) {
    return !frame.file.ends_with("/cuda_runtime.h") && !frame.function.starts_with("cuda") &&
           !frame.function.starts_with("__cuda") && !frame.function.starts_with("libcudart");
  });
  frames.erase(frames.begin(), first);
}

std::map<uint64_t, StackId> NameSites(Names& names, const Process& process,
                                      std::map<std::string, Symbols>& programs) {
  std::map<uint64_t, std::vector<SourceFrame>> sites;
  for (const Attachment& attachment : process.attachments) {
    const auto frame = ReadAs<stored::NativeFrame>(names, attachment);
    if (!frame || IsCudaLibrary(frame->tail)) continue;
    const std::string path(frame->tail);
    const Symbols& symbols = programs.try_emplace(path, path, frame->value).first->second;
    std::ranges::move(symbols.FramesAt(frame->value.offset()),
                      std::back_inserter(sites[frame->value.site()]));
  }
  std::map<uint64_t, StackId> stacks;
  for (auto& [site, frames] : sites) {
    DropLaunchStubs(frames);
    std::vector<Frame> stack;
    for (const SourceFrame& frame : frames) {
      stack.push_back({names.Intern(frame.file), names.Intern(frame.function), frame.line});
    }
    stacks[site] = names.InternStack(std::move(stack));
  }
  return stacks;
}

}  // namespace

void NameNativeSites(Trace& trace) {
  std::map<std::string, Symbols> programs;
  for (Process& process : trace.processes) {
    std::map<uint64_t, StackId> stacks = NameSites(trace.names, process, programs);
    for (const Attachment& attachment : process.attachments) {
      const auto site = ReadAs<stored::NativeSite>(trace.names, attachment);
      const Index index = site ? CallOf(process, attachment) : kNoIndex;
      if (index == kNoIndex) continue;
      Call& call = process.calls[index];
      call.stack = stacks[site->value.site()];
      for (auto event =
               std::ranges::lower_bound(process.memory, call.start, {}, &MemoryEvent::time);
           event != process.memory.end() && event->time <= call.end; ++event) {
        if (event->thread == call.thread && event->stack == 0) event->stack = call.stack;
      }
    }
  }
}

}  // namespace gpurewind::replay::gpu
