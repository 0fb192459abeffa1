// One supervisor's share of a trace. Its session file names its rings, and is locked while the
// supervisor lives, so that any later command can tell abandoned rings and take them in.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "schema/chunks/chunk.h"
#include "schema/chunks/source_writer.h"
#include "schema/chunks/trace_folder.h"
#include "schema/retention/rolling_store.h"
#include "schema/rings/ring_drain.h"

namespace gpurewind::schema {

class Session {
 public:
  // Makes a ring folder under `ring_parent`, a tmpfs, whose files may total `ring_budget` bytes.
  static Result<Session> Begin(const std::filesystem::path& trace_folder,
                               const std::filesystem::path& ring_parent, int64_t ring_budget);

  // Begin in two steps, of which the first leaves the trace's file system alone, as it may hang.
  // While Enter runs, another thread may use the writer. Drain and End must wait for its success.
  static Result<Session> Prepare(const std::filesystem::path& trace_folder,
                                 const std::filesystem::path& ring_parent, int64_t ring_budget);
  Status Enter();

  const std::string& name() const { return source_.session; }
  // Where it is now: a trace may be renamed while it is recorded. Any thread may call this.
  std::filesystem::path trace_folder() const;

  // The value for kRingFolderVariable.
  const std::filesystem::path& ring_folder() const { return ring_folder_; }

  // For the supervisor's own records.
  SourceWriter& writer() { return writer_; }

  // For this machine's share of the trace; kDefaultMaxDisk unless set.
  DiskLimit& disk_limit() { return store_->limit(); }

  // Stores the supervisor's records and all that is new in the rings.
  // `peek` is shown each chunk of the rings first.
  Status Drain(const std::function<void(const Chunk&)>& peek = {}, Time patience = 0);
  const RingDrain& rings() const { return drain_; }

  // Drains once more and removes the rings. Rings that a process still writes, or that could not
  // be stored, stay for a later command to take in.
  Status End();

  // Removes the rings of a session that has no place in a trace.
  void Discard() const;

  // Leaves a chunk beside the rings, to be taken in with them. Any thread may call this.
  void LeaveBehind(const Chunk& chunk) const;
  // A chunk with only that, which says nothing new if the writer stores it too.
  Chunk ChunkWith(const ProcessEnd& end) const;

 private:
  Session(std::filesystem::path trace_folder, File held_folder, File budget, const Source& source);

  // Leads to the folder that Enter found, whatever has its name by now.
  std::filesystem::path HeldFolder() const;
  Status NamingFolder(const Status& status) const;

  Source source_;
  std::filesystem::path first_name_;  // of the trace's folder
  File held_folder_;
  Chunk opening_;
  Time last_heartbeat_ = 0;
  // Both are held for their locks.
  std::optional<File> file_;
  File budget_;
  std::filesystem::path ring_folder_;
  std::unique_ptr<RollingStore> store_;
  SourceWriter writer_;
  RingDrain drain_;
};

struct RingRecovery {
  bool still_recording = false;
  // Rings read in place, because the trace folder could not be written.
  std::vector<Chunk> unstored;
  // Hosts of sessions whose supervisor was killed, and whose rings are not on this machine.
  std::vector<std::string> hosts_with_missing_rings;
};

// Moves into the trace whatever killed supervisors left in their rings on this machine.
RingRecovery TakeInAbandonedRings(const std::filesystem::path& trace_folder);

// Whether a supervisor, on any machine, is at work there.
bool IsBeingRecorded(const std::filesystem::path& trace_folder);

// This user's ring folders whose supervisor is gone.
std::vector<std::filesystem::path> FindOrphanedRings(const std::filesystem::path& ring_parent);

// Moves them into their traces. Those whose trace cannot be found are removed after a day.
void SweepOrphanedRings(const std::filesystem::path& ring_parent);

std::string HostName();

}  // namespace gpurewind::schema
