// Reads the job's message ring. It keeps each process's last lines of standard error, and the
// signals sent lately, until something happens that makes them worth storing.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "recorder/job_messages.h"
#include "recorder/supervisor/watch/evidence_log.h"
#include "schema/file.h"

namespace gpurewind {

class MessageReader {
 public:
  static Result<MessageReader> Create(const std::filesystem::path& ring_folder, bool wants_stderr);

  // Takes in what is new.
  void Read();

  // Stores the lines of one process, or the newest of all, that are not yet stored.
  void StoreLines(pid_t pid, EvidenceLog& log);
  void StoreNewestLines(EvidenceLog& log);

  // The process of the job that last sent `signal` to this process or to its group.
  std::optional<pid_t> SenderOf(int signal, pid_t pid, pid_t group) const;

 private:
  struct Line {
    Time time = 0;
    std::string text;
    bool is_silenced = false;
  };
  struct Tail {
    std::deque<Line> lines;
    Line open;                  // not yet ended by a newline
    bool has_returned = false;  // the open line ended in a carriage return
  };
  struct Sent {
    Time time;
    pid_t sender;
    JobMessage::SignalSent signal;
  };

  explicit MessageReader(MappedFile file) : file_(std::move(file)) {}

  void Take(const JobMessage& message);
  static void EndLine(Tail& tail);

  MappedFile file_;
  // Then no process is taken to have silenced its own.
  bool whole_job_is_silenced_ = StderrIsNull();
  uint64_t next_ = 0;
  Time waiting_since_ = kNever;  // for a message that is reserved and not written
  std::map<pid_t, Tail> tails_;
  std::deque<Sent> signals_;
};

}  // namespace gpurewind
