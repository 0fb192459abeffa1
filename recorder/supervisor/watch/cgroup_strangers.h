// Follows the processes that share the job's cgroup and are no part of the job. The cgroup counts
// their OOM kills too.
#pragma once

#include <deque>
#include <filesystem>
#include <map>

#include "recorder/supervisor/watch/evidence_log.h"

namespace gpurewind::recorder {

class CgroupStrangers {
 public:
  // `has_new_kill`: the cgroup's count has just risen. Nothing is logged but around such a rise.
  void Look(const std::filesystem::path& cgroup, bool has_new_kill, EvidenceLog& log);

 private:
  struct Member {
    bool is_stranger = false;
    bool is_ancestor = false;  // the shell or the agent that started `record` shares any cgroup
    int64_t resident = 0;
  };
  struct Ending {
    Time time;
    pid_t pid;
    int64_t resident;
  };

  std::map<pid_t, Member> members_;
  std::deque<Ending> endings_;
  Time last_kill_ = 0;
  Time next_look_ = 0;
};

}  // namespace gpurewind::recorder
