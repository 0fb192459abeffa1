#include "cli/gpu_options.h"

namespace gpurewind {

Result<gpu::ReplayOptions> ParseGpuOptions(const GpuOptions& options, const Plan& /*plan*/) {
  gpu::ReplayOptions parsed{.sync_each = options.sync_each};
  if (options.deadline) parsed.deadline = static_cast<Time>(*options.deadline * 1e9);
  if (!options.nccl_library.empty()) parsed.nccl_library = options.nccl_library;
  if (options.kernels == "recorded") return Status::Error("holds no captured kernels");
  return parsed;
}

}  // namespace gpurewind
