// Decides whether a job is moving. Silence is no proof of a stall, since compiles and saves are
// quiet, and a busy CPU is no proof of progress, since CUDA and NCCL wait by spinning.
#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "schema/records.h"

namespace gpurewind::recorder {

// One process at one moment. The counters run from its start.
struct ProcessPulse {
  pid_t pid = 0;
  Time cpu = 0;
  int64_t read = 0;
  int64_t written = 0;
  int64_t saved = 0;  // of what it has written, the part in large blocks
  int64_t resident = 0;
  int64_t streamed = 0;           // through sockets
  Time last_device_progress = 0;  // 0 if it has given no device any work
  bool waits_for_device = false;
  bool is_launcher = false;   // it started ranks, and now only watches them
  bool is_late_rank = false;  // no process of its rank has given a device work yet
};

// Then only the device can set the job going again, whatever its loggers and loaders do.
bool AllWaitForDevices(const std::vector<ProcessPulse>& processes);

class StallDetector {
 public:
  StallDetector(Time stall_after, Time start);

  // How often Observe should be called.
  Time period() const;

  void Observe(Time now, const std::vector<ProcessPulse>& processes);

  // Leaves time out, such as that for which the whole job was suspended.
  void Skip(Time length);
  void NoteMovement(Time time) { last_movement_ = last_sure_movement_ = time; }

  Time last_movement() const { return last_movement_; }
  // The same, leaving out the CPU time of processes that use a device, which may be a spin.
  Time last_sure_movement() const { return last_sure_movement_; }
  // 0 if no device has been used.
  Time last_device_progress() const { return last_device_progress_; }

 private:
  // Leaks at the rate of a process that only keeps watch; what overflows is work.
  struct Bucket {
    bool Overflows(double added, double rate, Time elapsed, Time depth);
    double level = 0;
  };
  struct History {
    ProcessPulse last;
    int64_t settled_resident = 0;
    Bucket cpu;
    Bucket traffic;
    Bucket stream;  // apart, since read and write on a connection count in both
    Bucket save;
    Bucket upload;
  };

  Time stall_after_;
  Time last_look_;
  Time last_movement_;
  Time last_sure_movement_;
  Time last_device_progress_ = 0;
  std::map<pid_t, History> histories_;
};

}  // namespace gpurewind::recorder
