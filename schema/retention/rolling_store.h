// Stores a session's chunks with checkpoints among them, so that old ones can be dropped.
#pragma once

#include <map>

#include "schema/retention/checkpoint.h"
#include "schema/retention/disk_limit.h"

namespace gpurewind::schema {

class RollingStore {
 public:
  RollingStore(const std::filesystem::path& folder, const Source& session)
      : folder_(folder), limit_(folder, session) {}

  Status Append(const Chunk& chunk);
  // It will have no more chunks.
  void End(const Source& source);

  DiskLimit& limit() { return limit_; }

 private:
  struct Files {
    Checkpointer checkpointer;
    int64_t part = 0;
    int64_t part_size = 0;
    int64_t checkpoint_size = 0;
    // Since the last checkpoint.
    int64_t bytes = 0;
    int64_t records = 0;
  };

  bool NeedsCheckpoint(const Files& files) const;
  void WriteCheckpoint(const Chunk& next, Files& files);

  std::filesystem::path folder_;
  DiskLimit limit_;
  std::map<Source, Files> sources_;
};

}  // namespace gpurewind::schema
