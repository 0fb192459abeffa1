// What a process noted of itself, and what the supervisor noted of its source.
#pragma once

#include "analysis/diagnose/host/host_evidence.h"

namespace gpurewind::analysis {

// Its texts are printable.
struct JobEvent {
  // " at train.py:12 in load", or nothing.
  std::string At() const { return site.empty() ? "" : " at " + site; }

  Time time = 0;
  int64_t value = 0;
  std::string subject;
  std::string site;
};

// The last of that name, one of host::kEvents, in that time.
std::optional<JobEvent> LastEventOf(const HostEvidence& outside, std::string_view name, int32_t pid,
                                    Time from, Time to);

struct SourceBlock {
  bool Holds(const Names& names, StackId stack) const;

  std::string_view kind;  // such as host::kSourceLoop
  std::string site;       // of its first line; printable
  std::string file;
  int64_t first_line = 0;
  int64_t last_line = 0;
};

// In the order of their first lines, file by file.
std::vector<SourceBlock> SourceBlocksOf(const HostEvidence& outside);

}  // namespace gpurewind::analysis
