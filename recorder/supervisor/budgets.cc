#include "recorder/supervisor/budgets.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "base/cgroup.h"
#include "base/file.h"
#include "schema/retention/disk_limit.h"
#include "schema/rings/ring_writer.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

// The job needs shared memory too: DataLoader workers and NCCL both live on it.
constexpr int64_t kShareOfSharedMemory = 4;
// Rings are charged to the job's cgroup, and cannot be paged out.
constexpr int64_t kShareOfMemoryLimit = 50;
constexpr int64_t kMaxRings = 1 << 30;
constexpr int64_t kMinRings = 4 * schema::ProcessWriter::kMinFile;
// The job's checkpoints go to the same disk.
constexpr int64_t kShareOfDisk = 10;

// A tmpfs with no size limit reports no blocks at all.
Result<int64_t> FreeSpace(const fs::path& folder) {
  struct statvfs space{};
  if (statvfs(folder.c_str(), &space) != 0) return SystemError(folder, "use");
  return space.f_blocks == 0 ? INT64_MAX : static_cast<int64_t>(space.f_bavail * space.f_frsize);
}

}  // namespace

Result<int64_t> RingBudget(const fs::path& ring_parent, std::optional<int64_t> memory_limit,
                           int32_t tasks_here) {
  ASSIGN_OR_RETURN(const int64_t room, FreeSpace(ring_parent));
  const int64_t budget = std::min(room / kShareOfSharedMemory, kMaxRings) / tasks_here;
  if (budget < kMinRings) return Status::Error(ring_parent.string() + ": is almost full");
  return std::clamp(memory_limit.value_or(INT64_MAX) / kShareOfMemoryLimit / tasks_here, kMinRings,
                    budget);
}

int64_t DiskBudget(const fs::path& folder, int64_t wanted) {
  const Result<int64_t> room = FreeSpace(folder);
  return room.ok() ? std::clamp(*room / kShareOfDisk, schema::kMinMaxDisk, wanted) : wanted;
}

}  // namespace gpurewind::recorder
