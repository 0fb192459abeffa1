#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {

namespace fs = std::filesystem;

void CgroupFiles::Write(const fs::path& folder) const {
  fs::create_directories(folder);
  const auto write = [&](const char* name, const auto& content) {
    WriteFile(folder / "next", fmt::format("{}\n", content));
    fs::rename(folder / "next", folder / name);
  };
  // Shared memory counts as `file` and `cache`, and is on neither list of file pages.
  const int64_t shared = usage / 8;
  if (version == 2) {
    write("memory.current", usage);
    write("memory.max", limit ? std::to_string(*limit) : "max");
    write("memory.stat", fmt::format("anon 1\nfile {}\nshmem {}\ninactive_file {}\nactive_file {}",
                                     cache + shared, shared, cache / 2, cache - cache / 2));
    write("memory.events",
          fmt::format("low 0\nhigh 0\nmax 40\noom 9\noom_kill {}\noom_group_kill 0", kills));
  } else {
    write("memory.usage_in_bytes", usage);
    write("memory.limit_in_bytes", limit.value_or(9223372036854771712));
    write("memory.failcnt", 40);
    write("memory.stat",
          fmt::format("cache {}\ninactive_file 1\nactive_file 1\ntotal_inactive_file {}\n"
                      "total_active_file {}",
                      cache + shared, cache / 2, cache - cache / 2));
    write("memory.oom_control", fmt::format("oom_kill_disable 0\nunder_oom 0\noom_kill {}", kills));
  }
}

Words WatchedJob::Python(const std::string& source) const {
  WriteFile(folder_ / "job.py", source);
  return {"python3", "-IS", folder_ / "job.py"};
}

CommandResult WatchedJob::Record(const Words& job, const Words& flags) {
  fs::remove_all(output_);
  CommandResult result = RunCommand(RecordCommand(job, flags));
  ReadTrace();
  return result;
}

CommandResult WatchedJob::RecordUntilStall(const Words& job, Words flags) {
  flags.insert(flags.end(), {"--stall-after", "1", "--stall-kill"});
  return Record(job, flags);
}

pid_t WatchedJob::AwaitNumber(const RunningCommand& running) {
  if (!Eventually([&] { return running.OutputSoFar().ends_with('\n'); })) {
    throw std::runtime_error("the command printed no number");
  }
  const std::string line = running.OutputSoFar();
  return std::stoi(line.substr(line.find_first_of("0123456789")));
}

bool WatchedJob::AwaitTrace(const std::function<bool()>& condition) {
  return Eventually([&] { return TryReadTrace() && condition(); });
}

std::vector<Observation> WatchedJob::Seen(std::string_view name) const {
  std::vector<Observation> found;
  for (const Observation& seen : trace_.sessions.at(0).observations) {
    if (trace_.names[seen.name] == name) found.push_back(seen);
  }
  return found;
}

Words WatchedJob::Stderr() const {
  Words lines;
  for (const Observation& line : Seen("stderr")) lines.push_back(Name(line.text));
  return lines;
}

int64_t WatchedJob::Peak(std::string_view name, int32_t pid) const {
  int64_t peak = -1;
  for (const Reading& reading : trace_.sessions.at(0).readings) {
    if (trace_.names[reading.name] == name && reading.pid == pid) {
      peak = std::max(peak, reading.value);
    }
  }
  return peak;
}

std::string WatchedJob::Said() const {
  const analysis::Verdict found = verdict();
  Words lines = {std::string(analysis::NameOf(found.kind)), found.summary,
                 found.cause ? "cause: " + found.cause->text : ""};
  for (const auto* claims : {&found.fallout, &found.evidence, &found.against, &found.advice}) {
    for (const analysis::Claim& claim : *claims) lines.push_back(claim.text);
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace gpurewind::test
