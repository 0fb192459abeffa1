// Checks the sources that were found against what the trace says it holds: see
// schema/chunks/inventory.h.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "trace/formats/native/open_folder.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

struct FileFault {
  enum class Kind {
    kMissing,
    kCut,
    kForeign,   // a process's file without its session; it is left out
    kOtherRun,  // a whole session that was recorded elsewhere, with no peers
  };

  Kind kind;
  std::string stem;
};

class MissingFiles {
 public:
  explicit MissingFiles(FolderNotes notes = {}) : notes_(std::move(notes)) {}

  // For each source, in any order. Takes the inventory's facts out of `facts`.
  void Add(const schema::Source& source, bool is_closed, bool is_torn, Facts& facts);

  // `removed` counts the processes that were removed to stay within --max-disk.
  std::vector<FileFault> Find(int64_t removed) const;

 private:
  struct Ending {
    bool is_closed;
    bool is_torn;
  };

  bool IsForeign(const std::string& session) const;

  FolderNotes notes_;
  std::map<std::string, Ending> found_;  // by stem
  std::set<std::string> listed_;         // stems
  std::set<std::string> closing_sessions_;
  std::set<std::string> lone_sessions_;
};

}  // namespace gpurewind::inline trace
