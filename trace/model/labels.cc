#include "trace/model/labels.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/shell_word.h"

namespace gpurewind {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct CodePoint {
  char32_t value;
  size_t size;  // 0 if the bytes are not UTF-8
};

CodePoint Decode(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || bytes.size() < size) return {0, 0};
  char32_t value = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if ((bytes[i] & 0xC0) != 0x80) return {0, 0};
    value = value << 6 | (bytes[i] & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = value >= 0xD800 && value <= 0xDFFF;
  return {value, value < kSmallest[size] || value > 0x10FFFF || is_surrogate ? 0 : size};
}

bool IsControl(char32_t value) {
  return value < 0x20 || (value >= 0x7F && value < 0xA0) || (value >= 0x2028 && value <= 0x202E) ||
         (value >= 0x2066 && value <= 0x2069);
}

std::string Clean(std::string_view bytes, bool spell_controls) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const CodePoint point = Decode(bytes);
    const auto value = static_cast<uint32_t>(point.value);
    if (point.size == 0) {
      text += kReplacement;
    } else if (spell_controls && IsControl(point.value)) {
      text += value < 0x80 ? fmt::format("\\x{:02x}", value) : fmt::format("\\u{:04x}", value);
    } else {
      text += bytes.substr(0, point.size);
    }
    bytes.remove_prefix(std::max<size_t>(point.size, 1));
  }
  return text;
}

std::string ThreeDigits(double value, std::string_view unit) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f} {}", value, size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2, unit);
}

}  // namespace

std::string ValidUtf8(std::string_view bytes) { return Clean(bytes, false); }

std::string Printable(std::string_view bytes) { return Clean(bytes, true); }

std::string ShellWord(std::string_view text) { return schema::ShellWord(text); }

std::string FormatBytes(int64_t bytes) {
  auto value = static_cast<double>(bytes);
  if (std::abs(value) < 1024) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (std::abs(value) < 1023.5) return ThreeDigits(value, unit);
  }
  return ThreeDigits(value / 1024, "TiB");
}

std::string FormatDuration(Time length) {
  auto value = static_cast<double>(length);
  if (std::abs(value) < 1000) return fmt::format("{} ns", length);
  for (const char* unit : {"µs", "ms"}) {
    value /= 1000;
    if (std::abs(value) < 999.5) return ThreeDigits(value, unit);
  }
  value /= 1000;
  if (std::abs(value) < 120) return ThreeDigits(value, "s");
  return std::abs(value) < 7200 ? ThreeDigits(value / 60, "min") : ThreeDigits(value / 3600, "h");
}

std::string FormatCount(int64_t count) { return fmt::to_string(fmt::group_digits(count)); }

std::optional<int64_t> ParseBytes(std::string_view text) {
  long double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string unit;
  for (const char letter : std::string_view(end, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (const size_t power = std::string_view("kmgt").find(unit[0]);
      power != std::string_view::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1, 1) == "i" ? 2 : 1);
  }
  const bool in_range = number >= 0 && number <= kLargestValue;
  if (error != std::errc() || !in_range || !(unit.empty() || unit == "b")) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::string RankList(const std::set<int32_t>& ranks) {
  std::vector<RankRun> runs;
  for (const int32_t rank : ranks) {
    if (runs.empty() || runs.back().last + 1 != rank) runs.push_back({rank, rank});
    runs.back().last = rank;
  }
  return RankRunList(runs);
}

std::string RankRunList(std::span<const RankRun> runs) {
  std::string text = runs.size() == 1 && runs[0].first == runs[0].last ? "rank" : "ranks";
  std::string_view comma;
  for (const auto& [first, last] : runs) {
    text += fmt::format("{} {}", std::exchange(comma, ","), first);
    if (last > first) text += fmt::format("{}{}", last == first + 1 ? ", " : "-", last);
  }
  return text;
}

std::string ProcessLabel(const Process& process) {
  if (process.rank) return fmt::format("rank {}", *process.rank);
  return process.pid ? fmt::format("pid {}", *process.pid) : "the process";
}

std::string StatusName(int32_t status) {
  constexpr std::pair<int32_t, std::string_view> kNames[] = {
#include "trace/status_names.inc"
  };
  const auto* known =
      std::ranges::find(kNames, status, &std::pair<int32_t, std::string_view>::first);
  return fmt::format("{} ({})", known != std::end(kNames) ? known->second : "CUDA error", status);
}

std::string SignalName(int32_t signal) {
  // glibc names signals only from 2.32 on.
  constexpr std::pair<int32_t, std::string_view> kNames[] = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"}};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return std::string(name);
  }
  return fmt::format("signal {}", signal);
}

std::string CallSite(const Names& names, StackId stack) {
  const std::span<const Frame> frames = names.stack(stack);
  return frames.empty() ? "" : CallSite(names, frames.front());
}

std::string CallSite(const Names& names, const Frame& frame) {
  return Printable(
      fmt::format("{}:{} in {}", names[frame.file], frame.line, names[frame.function]));
}

std::string KernelName(std::string_view name) {
  if (!name.starts_with("_Z")) return Printable(name);
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(std::string(name).c_str(), nullptr, nullptr, nullptr), std::free);
  return Printable(plain ? plain.get() : name);
}

}  // namespace gpurewind
