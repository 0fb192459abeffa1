#include "trace/model/labels.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>

namespace gpurewind::inline trace {
std::string ProcessLabel(const ProcessInfo& process) {
  if (process.rank) return fmt::format("rank {}", *process.rank);
  return process.pid ? fmt::format("pid {}", *process.pid) : "the process";
}

std::string StatusName(int32_t status) {
  constexpr std::pair<int32_t, std::string_view> kNames[] = {
#include "trace/model/status_names.inc"
  };
  const auto* known =
      std::ranges::find(kNames, status, &std::pair<int32_t, std::string_view>::first);
  return fmt::format("{} ({})", known != std::end(kNames) ? known->second : "CUDA error", status);
}

std::string CallSite(const Names& names, StackId stack) {
  const std::span<const Frame> frames = names.stack(stack);
  return frames.empty() ? "" : CallSite(names, frames.front());
}

std::string CallSite(const Names& names, const Frame& frame) {
  return CallSite(names[frame.file], frame.line, names[frame.function]);
}

std::string CallSite(std::string_view file, uint32_t line, std::string_view function) {
  return Printable(fmt::format("{}:{} in {}", file, line, function));
}

std::string KernelName(std::string_view name) {
  if (!name.starts_with("_Z")) return Printable(name);
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(std::string(name).c_str(), nullptr, nullptr, nullptr), std::free);
  return Printable(plain ? plain.get() : name);
}

}  // namespace gpurewind::inline trace
