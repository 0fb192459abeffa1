#pragma once

#include <optional>
#include <string>

namespace gpurewind::replay::gpu {

// This process's place among several that torchrun, srun or mpirun started.
struct Launcher {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::string job;  // the same on all ranks, and most likely on no other job's
};

// From the environment. Empty for a process that was started alone.
std::optional<Launcher> FindLauncher();

}  // namespace gpurewind::replay::gpu
