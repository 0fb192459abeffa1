// Reads the job's message ring. It keeps each process's last lines of standard error, and the
// signals sent lately, until something happens that makes them worth storing.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "recorder/job_contract.h"
#include "recorder/job_messages.h"
#include "recorder/supervisor/watch/evidence_log.h"
#include "recorder/supervisor/watch/private_lines.h"

namespace gpurewind::recorder {

class MessageReader {
 public:
  static Result<MessageReader> Create(const std::filesystem::path& ring_folder, bool wants_stderr);

  // Takes in what is new, and stores its events.
  void Read(EvidenceLog& log);

  // Only a process that failed has its last error kept from a private log.
  void NoteEnd(const ProcessNotice& end);

  // Stores the lines of one process, or the newest of all, that are not yet stored.
  void StoreLines(pid_t pid, EvidenceLog& log);
  void StoreNewestLines(EvidenceLog& log);

  // The process of the job that last sent `signal` to this process or to its group.
  std::optional<pid_t> SenderOf(int signal, pid_t pid, pid_t group) const;

 private:
  struct Tail {
    std::deque<StderrLine> lines;
    StderrLine open;            // not yet ended by a newline
    bool lacks_start = false;   // the open line may have begun in a message that was lost
    bool is_in_key = false;     // between the first and last lines of a private key
    bool has_returned = false;  // the open line ended in a carriage return
  };
  struct Sent {
    Time time;
    pid_t sender;
    JobMessage::SignalSent signal;
  };

  MessageReader(MappedFile file, std::filesystem::path ring_folder)
      : file_(std::move(file)), ring_folder_(std::move(ring_folder)) {}

  void Take(const JobMessage& message, EvidenceLog& log);
  void TakeEvent(const JobMessage& message, EvidenceLog& log);
  static void EndLine(Tail& tail);
  void Store(pid_t pid, EvidenceLog& log);

  MappedFile file_;
  std::filesystem::path ring_folder_;
  uint64_t next_ = 0;
  bool has_lost_messages_ = false;  // just before the next
  Time waiting_since_ = kNever;     // for a message that is reserved and not written
  std::map<pid_t, Tail> tails_;
  std::string event_;  // so far; its messages come in a row
  std::deque<Sent> signals_;
  std::deque<pid_t> failed_;  // the latest
};

}  // namespace gpurewind::recorder
