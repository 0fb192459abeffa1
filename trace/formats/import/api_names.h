// What a profiler's names for CUDA and HIP calls, and for collectives, mean.
#pragma once

#include <string>
#include <string_view>

#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

// PyTorch's labels for a step and for a collective begin with these, whichever tool recorded them.
inline constexpr std::string_view kStepPrefix = "ProfilerStep#";
inline constexpr std::string_view kCollectivePrefix = "nccl:";

struct ApiMeaning {
  // Other for a launch: that shows in its operation, whatever the call is named.
  CallKind kind = CallKind::Other;
  bool is_driver = false;
  bool is_graph_launch = false;
  bool is_blocking_copy = false;
  bool drains_device = false;
};

// Drops the endings for version and default stream, as in cudaMemcpyAsync_ptsz_v7000.
std::string_view PlainApiName(std::string_view name);

ApiMeaning MeaningOfApi(std::string_view name);

// "all_gather" from "nccl:_all_gather_base", "allgather_into_tensor_coalesced" or
// "ncclDevKernel_AllGather_RING_LL". Empty if it names no collective.
std::string_view CollectiveName(std::string_view label);

bool IsCollectiveKernel(std::string_view name);

bool IsPointToPoint(std::string_view collective_name);

// The same for a group's name in every rank's file.
uint64_t CommunicatorIdentity(std::string_view group_name);

// Reads "[0, 1, 2]". Empty if it is anything else, such as a list shortened with "...".
std::vector<int32_t> ParseRanks(std::string_view text);

}  // namespace gpurewind::inline trace::formats
