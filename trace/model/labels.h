// Turns a trace's bytes and numbers into text for people, and such text into numbers.
#pragma once

#include <charconv>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "trace/model/trace.h"

namespace gpurewind {

// Replaces what is not UTF-8 with U+FFFD.
std::string ValidUtf8(std::string_view bytes);

// The same, with control characters and direction overrides spelled out, for one line of a
// terminal.
std::string Printable(std::string_view bytes);

// In quotes, if a shell would otherwise change it.
std::string ShellWord(std::string_view text);

std::string FormatBytes(int64_t bytes);   // 1.50 GiB
std::string FormatDuration(Time length);  // 12.3 ms
std::string FormatCount(int64_t count);   // 12,345

// Reads 123, 8G, 8GiB, "8 gb" or 1.5T. Every unit is a power of 1024, as Slurm's and Docker's are.
std::optional<int64_t> ParseBytes(std::string_view text);

// The number that the text begins with. Empty if there is none, or it does not fit.
template <typename Number>
std::optional<Number> LeadingNumber(std::string_view text) {
  Number number{};
  const bool is_read = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return is_read ? std::optional(number) : std::nullopt;
}

// "rank 3" or "ranks 0-2, 5, 6".
std::string RankList(const std::set<int32_t>& ranks);

// The same for more ranks than could be listed. The runs rise, and do not touch.
struct RankRun {
  int64_t first;
  int64_t last;
};
std::string RankRunList(std::span<const RankRun> runs);

// "rank 3", "pid 1234", or "the process".
std::string ProcessLabel(const Process& process);

// "CUDA_ERROR_OUT_OF_MEMORY (2)", from a CUresult.
std::string StatusName(int32_t status);

// "SIGKILL", or "signal 77".
std::string SignalName(int32_t signal);

// "train.py:12 in forward", from the innermost frame; empty for the empty stack. Printable.
std::string CallSite(const Names& names, StackId stack);
std::string CallSite(const Names& names, const Frame& frame);

// A kernel's name with C++ mangling undone. Printable.
std::string KernelName(std::string_view name);

}  // namespace gpurewind
