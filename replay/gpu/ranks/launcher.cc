#include "replay/gpu/ranks/launcher.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

namespace gpurewind::replay::gpu {
namespace {

struct Variables {
  const char* rank;
  const char* size;
  const char* local_rank;
  std::array<const char*, 4> job;
};

// Innermost first, since torchrun and mpirun often run under srun.
constexpr Variables kLaunchers[] = {
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "SLURM_JOB_ID"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", {"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID"}},
    // A batch script has SLURM_NTASKS too, but only srun's tasks have this.
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", {"SLURM_JOB_ID", "SLURM_STEP_ID"}}};

std::string_view Text(const char* variable) {
  const char* text = variable != nullptr ? std::getenv(variable) : nullptr;
  return text != nullptr ? text : "";
}

// -1 if it is not a number.
int Number(const char* variable) {
  const std::string_view text = Text(variable);
  int number = -1;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : -1;
}

}  // namespace

std::optional<Launcher> FindLauncher() {
  for (const Variables& variables : kLaunchers) {
    Launcher launcher{Number(variables.rank), Number(variables.size), Number(variables.local_rank)};
    if (launcher.rank < 0 || launcher.rank >= launcher.size) continue;
    if (launcher.size == 1) return std::nullopt;
    if (launcher.local_rank < 0) launcher.local_rank = Number("SLURM_LOCALID");
    if (launcher.local_rank < 0) launcher.local_rank = launcher.rank;
    for (const char* variable : variables.job) (launcher.job += Text(variable)) += '\n';
    return launcher;
  }
  return std::nullopt;
}

}  // namespace gpurewind::replay::gpu
