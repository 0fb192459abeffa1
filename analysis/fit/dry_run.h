// One recording of a job on the stand-in, which computes nothing and has no limit on memory.
#pragma once

#include <set>

#include "trace/model/trace.h"

namespace gpurewind::analysis {

// The kinds of value that no kernel computed. A run may guess each of them the other way.
enum class ValueKind { kNumbers, kFlags, kCounts };
// As the stand-in names them.
inline constexpr std::string_view kValueKindWords[] = {"numbers", "flags", "counts"};

struct UncomputedRead {
  int32_t pid;
  Time time;
  int64_t thread;
  ValueKind kind;
};

// Adds those of a process's `.uncomputed` file.
void ParseReads(int32_t pid, std::string_view text, std::vector<UncomputedRead>& reads);

struct DryRun {
  Trace trace;
  std::vector<UncomputedRead> reads;
  // "at the cap of 10 min", if it had to be ended; and the Python stack that it was then in.
  std::string cap;
  StackId stack = 0;
};

std::set<ValueKind> KindsRead(const DryRun& run);

// Each line once, in the order of their first reads. Printable.
std::vector<std::string> UncomputedLines(const DryRun& run, std::optional<ValueKind> kind = {});

// Whether a process has kept reading such values for long, and begun no pass meanwhile.
bool LoopsOnUncomputedValue(const DryRun& run);

// Why it did not get through its steps; empty if it did.
std::string WhyCutShort(const DryRun& run);

// Of its standard error. Printable.
std::vector<std::string> LastLines(const DryRun& run);

// Whether it was ended after its steps, and so has more to do.
bool WasEndedEarly(const Process& process);

}  // namespace gpurewind::analysis
