// Moves a running job's records to disk. It has a thread of its own, so that a slow or frozen file
// system never delays a signal to the job.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "recorder/supervisor/process_tree.h"
#include "schema/session.h"

namespace gpurewind {

class Recorder {
 public:
  // `trace_folder` must exist. `ignored_child` is no part of the job.
  static Result<std::unique_ptr<Recorder>> Open(const std::filesystem::path& trace_folder,
                                                const std::filesystem::path& ring_parent,
                                                pid_t ignored_child);
  Recorder(schema::Session session, File notices, pid_t ignored_child);

  const std::filesystem::path& ring_folder() const { return session_.ring_folder(); }

  // Call before Follow.
  void NoteLimits(const QueueLimits& limits);

  void Follow(pid_t job, Time start, const std::vector<std::string>& command);

  // Any thread may call this.
  void Note(const ProcessNotice& notice);

  // Stores the rest, and says what it could not.
  void Finish();

 private:
  void Loop();
  void Drain();
  void ReadNotices();

  schema::Session session_;
  File notices_;
  ProcessTree tree_;
  Time last_scan_ = 0;
  bool is_failing_ = false;
  bool has_failed_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<ProcessNotice> own_notices_;
  bool is_finishing_ = false;
  std::thread thread_;
};

}  // namespace gpurewind
