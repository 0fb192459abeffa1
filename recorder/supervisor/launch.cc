#include "recorder/supervisor/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "recorder/job_contract.h"

namespace gpurewind::recorder {
namespace {

using Names = std::initializer_list<const char*>;

std::string FirstOf(Names names, const VariableLookup& variable) {
  for (const char* name : names) {
    if (const char* value = variable(name); value != nullptr && *value != '\0') return value;
  }
  return {};
}

int32_t NumberOrNone(std::string_view text) { return LeadingNumber<int32_t>(text).value_or(-1); }

// The value of a launcher's flag, also within the script of a `bash -c`.
std::string FlagValue(const std::vector<std::string>& command, Names flags) {
  std::istringstream words(fmt::to_string(fmt::join(command, " ")));
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    std::string flag = word.substr(0, equals);
    std::ranges::replace(flag, '_', '-');
    if (std::ranges::find(flags, flag) == flags.end()) continue;
    if (equals != std::string::npos) return word.substr(equals + 1);
    if (words >> word) return word;
  }
  return {};
}

// From Slurm's list, in which "8(x2),4" is two nodes of eight tasks and one of four.
int32_t TasksOnNode(const std::string& list, int32_t node) {
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t times = entry.find('x');
    node -= times == std::string::npos ? 1 : NumberOrNone(entry.substr(times + 1));
    if (node < 0) return NumberOrNone(entry);
  }
  return 1;
}

// Each torchrun has a folder of its own for its workers' error files.
std::string AgentOf(const std::string& host, const VariableLookup& variable) {
  const std::string file = FirstOf({"TORCHELASTIC_ERROR_FILE"}, variable);
  const size_t attempt = file.rfind("/attempt_");
  return attempt != std::string::npos ? host + ":" + file.substr(0, attempt) : "";
}

}  // namespace

int32_t WorldSizeFrom(const VariableLookup& variable) {
  if (variable("RANK") != nullptr) return NumberOrNone(FirstOf({"WORLD_SIZE"}, variable));
  // SLURM_NTASKS would not do: a batch script has it, and is one process.
  return NumberOrNone(
      FirstOf({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"},
              variable));
}

int32_t LocalRankFrom(const VariableLookup& variable) {
  return NumberOrNone(
      FirstOf({"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}, variable));
}

Launch DescribeLaunch(const std::vector<std::string>& command, const std::string& run_id,
                      const std::string& host, const VariableLookup& variable) {
  const auto first = [&](Names names) { return FirstOf(names, variable); };
  const auto flag_or = [&](Names flags, Names names) {
    const std::string value = FlagValue(command, flags);
    return value.empty() ? first(names) : value;
  };
  const std::string allocation = first({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"});
  const std::string mpi_job = first({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME"});
  const std::string elastic_run = first({"TORCHELASTIC_RUN_ID"});
  const std::string nodes = flag_or({"--nnodes", "--num-nodes", "--num-machines"}, {"PET_NNODES"});
  const std::string node =
      flag_or({"--node-rank", "--machine-rank"}, {"PET_NODE_RANK", "NODE_RANK"});
  const int32_t rank = RankFrom(variable);
  const int32_t tasks = WorldSizeFrom(variable);

  Launch launch;
  if (!run_id.empty()) {
    launch.run = run_id;
    launch.naming = Launch::Naming::kByUser;
  } else if (!allocation.empty() || !mpi_job.empty()) {
    launch.run = allocation.empty() ? mpi_job : allocation;
    launch.naming = Launch::Naming::kUnique;
  } else {
    launch.run = elastic_run.empty() ? flag_or({"--rdzv-id"}, {"PET_RDZV_ID"}) : elastic_run;
  }
  launch.place = rank < 0 && node.empty() ? host : fmt::format("{}/{}", rank, node);
  launch.restart = fmt::format("{}/{}", std::max(0, NumberOrNone(first({"SLURM_RESTART_COUNT"}))),
                               std::max(0, NumberOrNone(first({"TORCHELASTIC_RESTART_COUNT"}))));
  launch.step = variable("SLURM_STEP_ID") != nullptr ? first({"SLURM_STEP_ID"}) : mpi_job;
  launch.agent = AgentOf(host, variable);

  const bool starts_ranks =
      elastic_run.empty() &&
      (!FlagValue(command, {"--nproc-per-node", "--nnodes", "--num-processes"}).empty() ||
       std::ranges::any_of(command, [](const std::string& word) {
         return word.ends_with("torchrun") || word == "torch.distributed.run";
       }));
  if (!starts_ranks && tasks > 0) {
    launch.rank = rank;
    launch.world_size = tasks;
  }
  launch.has_peers = tasks > 1 || !node.empty() || (!nodes.empty() && nodes != "1");
  launch.is_alone =
      !launch.has_peers && (rank < 0 || tasks == 1) && run_id.empty() && elastic_run.empty();

  if (!elastic_run.empty()) {
    launch.launcher = "torchrun";
    launch.tasks_here = NumberOrNone(first({"LOCAL_WORLD_SIZE"}));
  } else if (const std::string here = first(
                 {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"});
             !here.empty()) {
    launch.launcher = "mpirun";
    launch.tasks_here = NumberOrNone(here);
  } else if (variable("SLURM_JOB_ID") != nullptr) {
    launch.launcher = "Slurm";
    launch.tasks_here =
        TasksOnNode(first({"SLURM_STEP_TASKS_PER_NODE"}), NumberOrNone(first({"SLURM_NODEID"})));
  }
  launch.tasks_here = std::max(launch.tasks_here, 1);
  return launch;
}

}  // namespace gpurewind::recorder
