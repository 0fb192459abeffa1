#include "analysis/diagnose/host/host_evidence.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists/host_evidence.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

// A damaged trace may hold a process that is its own ancestor.
constexpr int kMaxTree = 64;
constexpr int64_t kMaxRisesAtOnce = 64;
constexpr int64_t kMaxReadingSize = int64_t{1} << 56;

const Session kNoSession;

}  // namespace

Time Shifted(Time time, Time by) {
  Time sum = 0;
  return __builtin_add_overflow(time, by, &sum) ? (by > 0 ? kNever : 0) : sum;
}

std::optional<int64_t> Levels::At(Time time) const {
  const auto after = std::ranges::upper_bound(points_, time, {}, &std::pair<Time, int64_t>::first);
  return after != points_.begin() ? std::optional(std::prev(after)->second) : std::nullopt;
}

std::vector<int64_t> Levels::Between(Time from, Time to) const {
  std::vector<int64_t> values;
  if (const std::optional<int64_t> held = At(from)) values.push_back(*held);
  for (const auto& [time, value] : points_) {
    if (time > from && time <= to) values.push_back(value);
  }
  return values;
}

std::optional<int64_t> Levels::Highest(Time from, Time to) const {
  const std::vector<int64_t> values = Between(from, to);
  return values.empty() ? std::nullopt : std::optional(std::ranges::max(values));
}

std::optional<int64_t> Levels::Lowest(Time from, Time to) const {
  const std::vector<int64_t> values = Between(from, to);
  return values.empty() ? std::nullopt : std::optional(std::ranges::min(values));
}

std::vector<Time> Levels::Rises() const {
  std::vector<Time> rises;
  for (size_t i = 1; i < points_.size(); ++i) {
    const int64_t rise = points_[i].second - points_[i - 1].second;
    rises.insert(rises.end(), std::clamp<int64_t>(rise, 0, kMaxRisesAtOnce), points_[i].first);
  }
  return rises;
}

HostEvidence::HostEvidence(const Job& job, Index session)
    : job_(job),
      index_(session),
      session_(session < job.trace.sessions.size() ? job.trace.sessions[session] : kNoSession) {
  for (const Reading& reading : session_.readings) {
    if (reading.value < 0 || reading.value > kMaxReadingSize) continue;
    levels_[{names()[reading.name], names()[reading.subject], reading.pid}].Add(reading.time,
                                                                                reading.value);
  }
  for (const Observation& seen : session_.observations) seen_[names()[seen.name]].push_back(&seen);
  for (const Observation* seen : Seen(host::kProcessSeen)) announced_[seen->pid] = seen;
  for (const Member& member : job.members) {
    const ProcessInfo& process = member.process;
    if (process.session != session || !process.pid) continue;
    // A process that has called exec has several images, and the last one is given its end.
    const Member*& known = members_[*process.pid];
    if (known == nullptr || std::pair(known->process.end.has_value(), known->process.start) <
                                std::pair(process.end.has_value(), process.start)) {
      known = &member;
    }
  }
}

const Levels& HostEvidence::Of(std::string_view name, std::string_view subject, int32_t pid) const {
  static const Levels kNone;
  const auto found = levels_.find({name, subject, pid});
  return found != levels_.end() ? found->second : kNone;
}

std::vector<std::string_view> HostEvidence::SubjectsOf(std::string_view name) const {
  std::vector<std::string_view> subjects;
  for (const auto& [key, levels] : levels_) {
    if (std::get<0>(key) == name) subjects.push_back(std::get<1>(key));
  }
  return subjects;
}

std::vector<int32_t> HostEvidence::PidsOf(std::string_view name) const {
  std::vector<int32_t> pids;
  for (const auto& [key, levels] : levels_) {
    if (std::get<0>(key) == name) pids.push_back(std::get<2>(key));
  }
  return pids;
}

std::span<const Observation* const> HostEvidence::Seen(std::string_view name) const {
  const auto found = seen_.find(name);
  return found != seen_.end() ? std::span(found->second) : std::span<const Observation* const>();
}

const Member* HostEvidence::MemberOf(int32_t pid) const {
  const auto found = members_.find(pid);
  return found != members_.end() ? found->second : nullptr;
}

std::optional<int32_t> HostEvidence::ParentOf(int32_t pid) const {
  const Member* member = MemberOf(pid);
  if (member != nullptr && member->process.is_job) return std::nullopt;
  if (member != nullptr && member->process.parent) return member->process.parent;
  const auto found = announced_.find(pid);
  if (found == announced_.end()) return std::nullopt;
  return static_cast<int32_t>(found->second->value);
}

bool HostEvidence::IsUnder(int32_t pid, int32_t ancestor) const {
  if (const Member* root = MemberOf(ancestor); root != nullptr && root->process.is_job) {
    return pid != ancestor;
  }
  std::optional<int32_t> above = ParentOf(pid);
  for (int depth = 0; above && depth < kMaxTree; ++depth, above = ParentOf(*above)) {
    if (*above == ancestor) return true;
  }
  return false;
}

std::string_view HostEvidence::CommandOf(int32_t pid) const {
  if (const auto found = announced_.find(pid); found != announced_.end()) {
    return names()[found->second->text];
  }
  const Member* member = MemberOf(pid);
  return member != nullptr ? names()[member->process.command] : "";
}

bool HostEvidence::IsWorker(int32_t pid) const {
  const std::optional<int32_t> parent = ParentOf(pid);
  const std::string_view command = CommandOf(pid);
  return parent && !command.empty() &&
         (command == CommandOf(*parent) || command.ends_with("--multiprocessing-fork"));
}

std::vector<int32_t> HostEvidence::RanksOf(int32_t pid) const {
  std::optional<int32_t> next = pid;
  for (int depth = 0; next && depth < kMaxTree; ++depth, next = ParentOf(*next)) {
    const Member* member = MemberOf(*next);
    if (member != nullptr && member->process.rank) return member->Ranks();
  }
  return {};
}

std::string HostEvidence::Label(int32_t pid) const {
  const auto short_label = [&](int32_t of) {
    const Member* member = MemberOf(of);
    return member != nullptr ? ProcessLabel(member->process) : fmt::format("pid {}", of);
  };
  const Member* member = MemberOf(pid);
  if (pid == 0) return "the process";
  if (member != nullptr && member->process.rank) return short_label(pid);
  if (IsWorker(pid))
    return fmt::format("pid {} (a worker of {})", pid, short_label(*ParentOf(pid)));
  std::string_view program = CommandOf(pid);
  program = program.substr(0, program.find(' '));
  program.remove_prefix(program.rfind('/') + 1);
  return short_label(pid) + (program.empty() ? "" : fmt::format(" ({})", Printable(program)));
}

Place HostEvidence::At(int32_t pid, std::optional<Time> time) const {
  const Member* member = MemberOf(pid);
  return {member != nullptr ? member->index : kNoIndex, time};
}

std::optional<int32_t> HostEvidence::SenderTo(int32_t pid) const {
  for (const Observation* seen : Seen(host::kSignalFromJob)) {
    if (seen->pid == pid) return static_cast<int32_t>(seen->value);
  }
  return std::nullopt;
}

bool HostEvidence::knows_senders() const { return session_.facts.contains(host::kSendersFact); }

std::map<Index, HostEvidence> HostEvidenceOf(const Job& job) {
  std::map<Index, HostEvidence> outsides;
  for (const Member& member : job.members) {
    outsides.try_emplace(member.process.session, job, member.process.session);
  }
  return outsides;
}

}  // namespace gpurewind::analysis
