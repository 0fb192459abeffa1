// The runs of `fit -- COMMAND`: each is a recording on the stand-in, in a sandbox.
#pragma once

#include <map>

#include "analysis/fit/job_fit.h"
#include "base/draft_folder.h"
#include "recorder/sandbox/capped_run.h"

namespace gpurewind::cli {

struct FitJob {
  std::vector<std::string> command;
  std::string size_name;  // which the command has in braces, if a size is varied
  int64_t steps;
  int64_t gpus;
  Time max_time;
  int64_t max_host_memory;
};

class DryRunner {
 public:
  DryRunner(FitJob job, recorder::Sandbox sandbox, DraftFolder folder)
      : job_(std::move(job)), sandbox_(std::move(sandbox)), folder_(std::move(folder)) {}

  Result<analysis::DryRun> Run(const analysis::RunWanted& wanted);

  // Moves the trace of that size out of the folder.
  Status Keep(std::optional<int64_t> size, const std::filesystem::path& output, bool replace) const;

 private:
  std::vector<std::string> CommandFor(const analysis::RunWanted& wanted,
                                      const std::filesystem::path& folder) const;
  std::string CapText(recorder::CappedRun::Cap cap) const;

  FitJob job_;
  recorder::Sandbox sandbox_;
  DraftFolder folder_;
  int runs_ = 0;
  std::map<std::optional<int64_t>, std::filesystem::path> traces_;
};

}  // namespace gpurewind::cli
