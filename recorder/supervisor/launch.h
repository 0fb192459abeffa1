// What the launcher says about this `record` command: which run it belongs to, and which part of
// it. Commands of one run share a trace folder.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace gpurewind::recorder {

struct Launch {
  enum class Naming : char {
    kLoose = 'l',   // the name is empty, or the next run may well have it too
    kUnique = 'u',  // by a scheduler, or by MPI
    kByUser = 'n',  // with --run-id
  };

  std::string run;
  Naming naming = Naming::kLoose;
  std::string place;    // the task's rank and the node's, or else the host
  std::string restart;  // the launchers' counts of restarts
  std::string step;     // tells apart the sruns or mpiruns of one allocation
  std::string agent;    // the torchrun that started this task

  std::string launcher;     // for people; empty if there is none
  int32_t rank = -1;        // if the job is itself one rank
  int32_t world_size = -1;  // in that case
  int32_t tasks_here = 1;   // commands that share this node's memory and disk limit
  bool has_peers = false;
  bool is_alone = false;  // nothing ties it to another command that runs at the same time
};

// Looks a name up, as getenv does.
using VariableLookup = std::function<const char*(const char*)>;

// `run_id` may be empty.
Launch DescribeLaunch(const std::vector<std::string>& command, const std::string& run_id,
                      const std::string& host, const VariableLookup& variable);

// The number of ranks that goes with RankFrom's answer, or -1.
int32_t WorldSizeFrom(const VariableLookup& variable);
// The rank among those of its node, or -1.
int32_t LocalRankFrom(const VariableLookup& variable);

}  // namespace gpurewind::recorder
