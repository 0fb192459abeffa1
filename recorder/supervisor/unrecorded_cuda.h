// Finds processes of the job that have loaded CUDA and cannot record it: the preload library is not
// in them, or they cannot reach the rings.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "recorder/supervisor/descendants.h"
#include "recorder/supervisor/watch/ticker.h"

namespace gpurewind::recorder {

class UnrecordedCuda {
 public:
  ~UnrecordedCuda();

  // A short program may come and go between two calls of Look. So from here on, a thread looks at
  // `find_processes`'s answer whenever anyone opens the driver's library.
  void Start(std::function<Parents()> find_processes);
  void Stop();

  void Look(const Parents& processes);

  // A line for each process that was found since the last call.
  std::vector<std::string> TakeFindings();

 private:
  struct Suspect {
    std::string image;  // changes with exec, and with its user
    Time first_seen = 0;
    Time next_look = 0;
    bool is_settled = false;  // it can record, or has been found
  };

  void LookAt(pid_t pid, Time now, Suspect& suspect);
  Time AwaitOpening();

  std::mutex mutex_;
  std::map<pid_t, Suspect> suspects_;
  std::vector<std::string> findings_;
  int found_ = 0;

  std::function<Parents()> find_processes_;
  int openings_ = -1;  // from inotify
  int stop_ = -1;      // an eventfd
  Time paid_until_ = 0;
  Ticker ticker_;
};

}  // namespace gpurewind::recorder
