#include "analysis/diagnose/memory/device_users.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/memory/thresholds.h"
#include "base/lists/host_evidence.h"
#include "base/text.h"
#include "trace/derived/memory_owners.h"

namespace gpurewind::analysis {
namespace {

using LatestReadings = std::map<std::pair<std::string_view, int32_t>, int64_t>;  // by name and pid

LatestReadings LevelsAt(const Names& names, const Session& session, std::string_view uuid,
                        Time time) {
  LatestReadings levels;
  for (const Reading& reading : session.readings) {
    if (reading.time - kNvmlReadingDelay > time) break;
    if (names[reading.subject] != uuid) continue;
    const int64_t value = std::clamp<int64_t>(reading.value, 0, kMaxBlock);
    int64_t& level = levels[{names[reading.name], reading.pid}];
    level = reading.time <= time ? value : std::max(level, value);
  }
  return levels;
}

std::string NeighbourLabel(const Names& names, const Session& session, int32_t pid) {
  for (const Observation& seen : session.observations) {
    if (seen.pid == pid && seen.text != 0 && names[seen.name] == host::kNeighbour) {
      return fmt::format("pid {} ({})", pid, Printable(names[seen.text]));
    }
  }
  return fmt::format("pid {}", pid);
}

// By its own record, which is exact to the moment but leaves out its context.
int64_t TakenBy(const Job& job, const Member& other, std::string_view uuid, Time time) {
  if (other.process.end.value_or(kNever) < time) return 0;
  for (const auto& [device, taken] : other.summary.taken_from_driver) {
    if (UuidOf(job, other, device) == uuid) return std::min(taken.At(time), kMaxBlock);
  }
  return 0;
}

}  // namespace

std::string_view UuidOf(const Job& job, const Member& member, int16_t device) {
  const auto found = std::ranges::find(member.process.devices, device, &Device::ordinal);
  return found != member.process.devices.end() ? job.trace.names[found->uuid] : "";
}

DeviceUsers DeviceUsersAt(const Job& job, const Member& member, int16_t device, Time time) {
  const std::string_view uuid = UuidOf(job, member, device);
  if (uuid.empty()) return {};
  DeviceUsers users;
  std::map<int32_t, Tenant> by_pid;
  if (const Index index = member.process.session; index < job.trace.sessions.size()) {
    const Session& session = job.trace.sessions[index];
    for (const auto& [key, bytes] : LevelsAt(job.trace.names, session, uuid, time)) {
      const auto& [name, pid] = key;
      if (name == host::kDeviceTotal) users.total = bytes;
      if (name == host::kDeviceUsed) users.used = bytes;
      if (name == host::kDeviceUnattributed) users.unattributed = bytes;
      if (name != host::kDeviceJobProcess && name != host::kDeviceOtherProcess) continue;
      if (pid == member.process.pid) {
        users.own = bytes;
      } else {
        by_pid[pid] = {NeighbourLabel(job.trace.names, session, pid), pid, nullptr, bytes};
      }
    }
  }
  for (const Member& other : job.members) {
    const ProcessInfo& process = other.process;
    if (!process.pid || process.pid == member.process.pid || process.host != member.process.host) {
      continue;
    }
    const int64_t taken = TakenBy(job, other, uuid, time);
    if (taken == 0 && !by_pid.contains(*process.pid)) continue;
    Tenant& tenant = by_pid[*process.pid];
    const bool had_left = process.end.value_or(kNever) < time;
    tenant = {other.Label(), process.pid, &other, had_left ? 0 : std::max(taken, tenant.bytes)};
  }
  for (auto& [pid, tenant] : by_pid) {
    if (tenant.bytes > 0) users.others.push_back(std::move(tenant));
  }
  std::ranges::stable_sort(users.others, std::greater(), &Tenant::bytes);
  return users;
}

}  // namespace gpurewind::analysis
