#include "trace/derived/attempts.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/lists/launch_facts.h"
#include "base/text.h"
#include "trace/derived/endings.h"
#include "trace/derived/separate_jobs.h"

namespace gpurewind::inline trace {
namespace {

// An end that nobody reported is noticed late, and two machines' clocks differ.
constexpr Time kOverlapAllowed = 1'000'000'000;
constexpr int32_t kNoRank = -1;

std::optional<int32_t> NumberFact(const Facts& facts, std::string_view key) {
  const std::optional<int32_t> number = LeadingNumber<int32_t>(FactOf(facts, key));
  return number >= 0 ? number : std::nullopt;
}

// All the programs that one pid of one session ran.
struct Life {
  std::vector<Process*> images;
  Life* parent = nullptr;
  Index session = kNoIndex;
  StringId host = 0;
  std::optional<int32_t> rank;
  std::optional<int32_t> world_size;
  std::optional<Time> end;
  Time start = kNever;
  std::pair<int32_t, int32_t> restarts;  // by Slurm and by torchrun
  bool is_job = false;
  bool has_failed = false;
  std::optional<int32_t> attempt;

  void SetRank(std::optional<int32_t> value) {
    rank = value;
    for (Process* image : images) image->rank = value;
  }
  bool Has(std::string_view fact) const {
    return std::ranges::any_of(images,
                               [&](const Process* image) { return image->facts.contains(fact); });
  }
};

using Lives = std::map<std::pair<Index, int32_t>, Life>;

std::optional<int32_t> WorldSizeOf(const Process& process) {
  if (process.facts.contains("env.RANK")) return NumberFact(process.facts, "env.WORLD_SIZE");
  const auto size = NumberFact(process.facts, "env.OMPI_COMM_WORLD_SIZE");
  return size ? size : NumberFact(process.facts, "env.PMI_SIZE");
}

void AddImage(Process& process, Life& life) {
  life.images.push_back(&process);
  life.session = process.session;
  life.host = process.host;
  life.start = std::min(life.start, process.start.value_or(kNever));
  life.is_job |= process.is_job;
  life.has_failed |= Failed(process);
  if (process.end) life.end = process.end;
  if (process.rank) life.rank = process.rank;
  if (const auto size = WorldSizeOf(process)) life.world_size = size;
  life.restarts = std::max(
      life.restarts, {NumberFact(process.facts, "env.SLURM_RESTART_COUNT").value_or(0),
                      NumberFact(process.facts, "env.TORCHELASTIC_RESTART_COUNT").value_or(0)});
}

Lives GatherLives(Trace& trace, const std::vector<int32_t>& jobs, int32_t job) {
  Lives lives;
  for (Process& process : trace.processes) {
    if (process.pid && process.session < jobs.size() && jobs[process.session] == job) {
      AddImage(process, lives[{process.session, *process.pid}]);
    }
  }
  for (auto& [key, life] : lives) {
    const auto parent = lives.find({key.first, life.images.back()->parent.value_or(-1)});
    if (parent != lives.end()) {
      // Pids that were used twice could make a circle.
      const Life* above = &parent->second;
      while (above != nullptr && above != &life) above = above->parent;
      if (above == nullptr) life.parent = &parent->second;
    }
    life.restarts.first = std::max(
        life.restarts.first, NumberFact(trace.sessions[key.first].facts, kRestartFact).value_or(0));
  }
  for (Index session = 0; session < trace.sessions.size(); ++session) {
    if (jobs[session] != job) continue;
    for (const Observation& seen : trace.sessions[session].observations) {
      const auto life = lives.find({session, seen.pid});
      if (life == lives.end() || trace.names[seen.name] != kWorldSizeSeen) continue;
      life->second.world_size = static_cast<int32_t>(std::min<int64_t>(seen.value, INT32_MAX));
    }
  }
  return lives;
}

void CorrectRanks(const Trace& trace, Lives& lives) {
  std::set<Index> sessions_with_ranks;
  for (auto& [key, life] : lives) {
    if (!life.rank) continue;
    sessions_with_ranks.insert(life.session);
    // srun gives torchrun a rank, which is no rank of the job.
    for (Life* above = life.parent; above != nullptr; above = above->parent) {
      if (above->rank && life.Has("env.RANK") && above->Has("env.SLURM_PROCID") &&
          !above->Has("env.RANK") && above->images.back()->streams.empty()) {
        above->SetRank(std::nullopt);
      }
    }
  }
  for (auto& [key, life] : lives) {
    const Facts& facts = trace.sessions[life.session].facts;
    const auto task = NumberFact(facts, kTaskRankFact);
    const auto tasks = NumberFact(facts, kTaskCountFact);
    if (life.is_job && tasks > 1 && !sessions_with_ranks.contains(life.session)) life.SetRank(task);
    if (life.rank && life.rank == task && !life.world_size && !life.Has("env.RANK")) {
      life.world_size = tasks;
    }
  }
}

// The processes that are ranks, without their workers; or the jobs, in a trace that has none.
std::vector<Life*> FindLeaders(Lives& lives) {
  std::vector<Life*> leaders;
  for (auto& [key, life] : lives) {
    const Life* above = life.parent;
    while (above != nullptr && !(above->rank && above->rank == life.rank)) above = above->parent;
    if (life.rank && above == nullptr) leaders.push_back(&life);
  }
  const bool has_ranks = !leaders.empty();
  for (auto& [key, life] : lives) {
    if (life.is_job && !has_ranks) leaders.push_back(&life);
  }
  std::ranges::stable_sort(leaders, {}, &Life::start);
  return leaders;
}

// Ranks that ran together: first those of one machine, then those of a whole attempt.
struct Round {
  void Add(Life* leader) {
    members.push_back(leader);
    by_rank[leader->rank.value_or(kNoRank)] = leader;
    has_failed |= leader->has_failed;
    if (leader->world_size) world_size = leader->world_size;
  }

  // Launchers count restarts per node, and torchrun leaves out those that another node caused. So
  // what tells a restart is a rank that comes again.
  bool IsOverFor(const Life& next, bool is_running) const {
    const Life& last = *members.back();
    if (next.restarts.first != last.restarts.first) return true;
    const bool is_resized = world_size && next.world_size && world_size != next.world_size;
    const auto holder = by_rank.find(next.rank.value_or(kNoRank));
    if (holder == by_rank.end()) return is_resized && has_failed;
    const Life& before = *holder->second;
    const bool is_elsewhere = before.session != next.session;
    if (before.restarts != next.restarts && !is_elsewhere) return true;
    const Time slack = before.has_failed ? kOverlapAllowed : 0;
    const bool has_ended =
        before.end ? *before.end - slack <= next.start : is_elsewhere && !is_running;
    // One script may run several programs as the same rank, one after the other.
    return has_ended && (is_elsewhere || has_failed || before.images.back()->exit_code != 0);
  }

  std::vector<Life*> members;
  std::map<int32_t, Life*> by_rank;
  std::optional<int32_t> world_size;
  bool has_failed = false;
};

// One machine's clock orders its own rounds. Across machines only their order is trusted.
std::vector<Round> FindRounds(const std::vector<Life*>& leaders, bool is_running) {
  std::vector<Round> local;
  std::map<StringId, size_t> latest;
  for (Life* leader : leaders) {
    const auto [round, is_new] = latest.try_emplace(leader->host, local.size());
    if (is_new || local[round->second].IsOverFor(*leader, is_running)) {
      round->second = local.size();
      local.emplace_back();
    }
    local[round->second].Add(leader);
  }
  std::vector<Round> attempts;
  std::map<StringId, size_t> next_of_host;
  for (const Round& round : local) {
    size_t& number = next_of_host[round.members[0]->host];
    while (number < attempts.size() && std::ranges::any_of(
                                           round.members,
                                           [&](const Life* member) {
                                             return attempts[number].IsOverFor(*member, is_running);
                                           })) {
      ++number;
    }
    if (number == attempts.size()) attempts.emplace_back();
    for (Life* member : round.members) {
      member->attempt = static_cast<int32_t>(number);
      attempts[number].Add(member);
    }
    ++number;
  }
  return attempts;
}

// A worker goes with its rank. A launcher or helper goes with the attempt in which it ended.
int32_t AttemptOf(const Life& life, const std::vector<Life*>& leaders) {
  for (const Life* above = &life; above != nullptr; above = above->parent) {
    if (above->attempt) return *above->attempt;
  }
  std::optional<int32_t> in_session;
  int32_t anywhere = 0;
  for (const Life* leader : leaders) {
    const bool had_begun = leader->start <= life.end.value_or(kNever);
    if (had_begun) anywhere = std::max(anywhere, leader->attempt.value_or(0));
    if (leader->session == life.session && (had_begun || !in_session)) in_session = leader->attempt;
  }
  return in_session.value_or(anywhere);
}

void NoteMissingRanks(const Round& attempt, std::string_view which, Trace& trace) {
  const int64_t size = attempt.world_size.value_or(0);
  std::vector<RankRun> runs;
  int64_t missing = 0;
  int64_t next = 0;
  const auto skip_to = [&](int64_t rank) {
    if (rank > next) runs.push_back({next, rank - 1});
    missing += std::max<int64_t>(rank - next, 0);
    next = std::max(next, rank + 1);
  };
  for (const auto& [rank, leader] : attempt.by_rank) skip_to(std::min<int64_t>(rank, size));
  skip_to(size);
  if (missing == 0) return;
  const std::string reason =
      fmt::format("nothing was recorded of {} of {}{}", RankRunList(runs), size, which);
  Time end = 0;
  for (const Life* member : attempt.members) end = std::max(end, member->end.value_or(kNever));
  const Time start = std::min(attempt.members[0]->start, kMaxValue);
  trace.gaps.push_back(
      {start, std::max(start, end), missing, trace.names.Intern(reason), GapKind::MissingNode});
}

// Gives the number of the next job's first attempt.
int32_t NumberAttempts(Lives lives, int32_t first, bool is_only_job, Trace& trace) {
  CorrectRanks(trace, lives);
  const std::vector<Life*> leaders = FindLeaders(lives);
  const std::vector<Round> attempts =
      FindRounds(leaders, trace.facts.contains(kStillRecordingFact));
  for (const auto& [key, life] : lives) {
    const int32_t attempt = first + AttemptOf(life, leaders);
    for (Process* image : life.images) image->attempt = attempt;
  }
  const bool is_only_attempt = is_only_job && attempts.size() == 1;
  int32_t number = first;
  for (const Round& attempt : attempts) {
    NoteMissingRanks(attempt, is_only_attempt ? "" : fmt::format(" in attempt {}", number), trace);
    ++number;
  }
  return number;
}

}  // namespace

void FindAttempts(Trace& trace) {
  const std::vector<int32_t> jobs = FindSeparateJobs(trace);
  const int32_t last_job = jobs.empty() ? 0 : std::ranges::max(jobs);
  for (int32_t job = 0, attempt = 0; job <= last_job; ++job) {
    attempt = NumberAttempts(GatherLives(trace, jobs, job), attempt, last_job == 0, trace);
  }
}

}  // namespace gpurewind::inline trace
