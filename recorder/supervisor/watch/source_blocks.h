// The loops and the tests of a rank in a user's Python file. They tell a rank that has left its
// training loop from one that took a branch inside it.
#pragma once

#include <set>

#include "recorder/supervisor/watch/evidence_log.h"

namespace gpurewind::recorder {

struct SourceBlock {
  std::string_view kind;  // as in base/lists/host_evidence.h
  int64_t first_line;
  int64_t last_line;

  bool operator==(const SourceBlock&) const = default;
};

// By indentation alone.
std::vector<SourceBlock> BlocksIn(std::string_view source);

// For those of the ranks' files that are not yet among `known`.
void NoteSourceBlocks(Time time, const std::vector<ThreadStacks>& threads,
                      std::set<std::string>& known, EvidenceLog& log);

}  // namespace gpurewind::recorder
