// Takes hold of a trace folder's files as they are at one moment, for reading or for packing.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "schema/rings/session.h"

namespace gpurewind::inline trace {

// What a folder says besides its chunks. A pack carries it as facts.
struct FolderNotes {
  std::set<std::string> roster;         // the sessions that were recorded into it
  std::set<std::string> open_sessions;  // their files may still grow
};

struct OpenedFolder {
  schema::RingRecovery recovery;
  FolderNotes notes;
  std::vector<std::pair<std::filesystem::path, MappedFile>> files;  // in the order of their names
};

// First takes in any rings that a killed supervisor left on this machine. Never gives a part of a
// trace that is being replaced.
Result<OpenedFolder> OpenFolder(const std::filesystem::path& folder);

}  // namespace gpurewind::inline trace
