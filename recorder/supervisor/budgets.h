// How much memory and disk a recording may take, so that the job never lacks them.
#pragma once

#include <filesystem>
#include <optional>

#include "base/cgroup.h"
#include "base/status.h"

namespace gpurewind::recorder {

// The bytes that the rings of one of `tasks_here` commands may take.
Result<int64_t> RingBudget(const std::filesystem::path& ring_parent,
                           std::optional<int64_t> memory_limit, int32_t tasks_here);

// `wanted`, or less where that would be much of the free space in `folder`.
int64_t DiskBudget(const std::filesystem::path& folder, int64_t wanted);

}  // namespace gpurewind::recorder
