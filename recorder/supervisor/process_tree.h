// Records the start and end of the job's descendants, which mostly never touch CUDA. A process is
// listed if it records anything, has a rank, is killed or lives long; a script's or a compiler's
// thousand short commands are not.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "recorder/job_contract.h"
#include "recorder/supervisor/unrecorded_cuda.h"
#include "schema/chunks/source_writer.h"

namespace gpurewind::recorder {

class ProcessTree {
 public:
  // `ignored` is a child of this process that is no part of the job.
  ProcessTree(schema::SourceWriter& writer, pid_t ignored) : writer_(writer), ignored_(ignored) {}

  void AddJob(pid_t pid, Time start, const std::vector<std::string>& command);
  void Note(const ProcessNotice& notice);

  // Looks through /proc for new descendants, and for ends of which no parent told. Gives each
  // descendant's parent.
  Parents Scan();

  // The descendants that run at this moment.
  std::vector<pid_t> Living() const;

  // Writes the ends that Scan was still hoping to hear more about, and who is left running.
  void Finish();

 private:
  struct Entry {
    Time first_seen = 0;
    Time missing_since = kNever;
    pid_t parent = 0;
    int32_t rank = -1;
    std::string command;
    bool is_listed = false;
    bool has_ended = false;
    bool records = false;
  };

  Parents Find(const Parents& known) const;
  void NoteLeftRunning();
  void WriteGap(schema::GapKind kind, const std::string& reason);
  void List(pid_t pid, Entry& entry);
  void End(pid_t pid, Entry& entry, Time time, int32_t exit_code, int32_t signal);

  schema::SourceWriter& writer_;
  pid_t ignored_;
  std::map<pid_t, Entry> entries_;
  Parents parents_;  // as of the last scan
  bool has_recorded_ = false;
  UnrecordedCuda unrecorded_;  // its thread uses `ignored_`
};

}  // namespace gpurewind::recorder
