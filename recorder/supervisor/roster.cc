#include "recorder/supervisor/roster.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Line = std::vector<std::string>;
using Kind = Admission::Kind;

constexpr char kReportMark[] = "reported";
// How late a node may come to a run that has no name of its own. torchrun waits as long.
constexpr auto kMaxStraggle = 10min;
// A turn that lasts longer belongs to a command that was killed.
constexpr auto kMaxTurn = 30s;

enum Field { kSession, kNaming, kRun, kPlace, kRestart, kStep, kAgent, kFieldCount };

Line LineOf(const std::string& session, const Launch& launch) {
  Line line = {session,        {static_cast<char>(launch.naming)},
               launch.run,     launch.place,
               launch.restart, launch.step,
               launch.agent};
  for (std::string& field : line) {
    std::ranges::replace_if(
        field, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
  }
  return line;
}

std::vector<Line> ReadRoster(const fs::path& folder) {
  std::vector<Line> lines;
  if (std::error_code ignored; !fs::is_regular_file(folder / schema::kRosterFile, ignored))
    return {};
  std::ifstream file(folder / schema::kRosterFile);
  for (std::string text; std::getline(file, text) && !file.eof();) {
    std::istringstream fields(text);
    Line& line = lines.emplace_back(kFieldCount);
    for (std::string& field : line) std::getline(fields, field, '\t');
  }
  return lines;
}

Status Append(const fs::path& folder, const Line& line) {
  ASSIGN_OR_RETURN(File file, File::Open(folder / schema::kRosterFile,
                                         O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW));
  return file.Write(fmt::format("{}\n", fmt::join(line, "\t")));
}

bool IsYoungerThan(const fs::path& path, std::chrono::seconds age) {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return !error && fs::file_time_type::clock::now() - written < age;
}

bool BelongsThere(const fs::path& folder, const Launch& launch, const Line& own, bool replace) {
  const std::vector<Line> roster = ReadRoster(folder);
  if (roster.empty() || roster[0][kNaming] != own[kNaming]) return false;
  const bool is_loose = launch.naming == Launch::Naming::kLoose;
  const std::string& run = roster[0][kRun];
  if (run != own[kRun] && !(is_loose && (run.empty() || own[kRun].empty()))) return false;
  if (launch.naming == Launch::Naming::kByUser && !replace) return true;
  if (schema::IsBeingRecorded(folder)) return true;

  // Nobody writes there now: this is a restart, a part that comes late, or the same run over again.
  const auto has_my_agent = [&](const Line& line) { return line[kAgent] == own[kAgent]; };
  if (!own[kAgent].empty() && std::ranges::any_of(roster, has_my_agent)) return true;
  const auto was_in_my_place = [&](const Line& line) {
    return line[kPlace] == own[kPlace] && line[kRestart] == own[kRestart] &&
           (replace || line[kStep] == own[kStep]);
  };
  if (std::ranges::any_of(roster, was_in_my_place)) return false;
  return !is_loose ||
         (launch.has_peers && IsYoungerThan(folder / schema::kRosterFile, kMaxStraggle));
}

// The session comes first, so that whoever reads our line finds the trace alive.
Admission Enter(schema::Session& session, const Line& own, Kind kind) {
  const Status status = session.Enter();
  // Without our line, only a later command's choice is the worse.
  if (status.ok()) std::ignore = Append(session.trace_folder(), own);
  return {status.ok() ? kind : Kind::kFailed, status};
}

Admission EnterEmptied(schema::Session& session, const Line& own) {
  if (Status emptied = schema::EmptyTraceFolder(session.trace_folder()); !emptied.ok()) {
    return {Kind::kFailed, emptied};
  }
  return Enter(session, own, Kind::kFirst);
}

Admission BeginTrace(schema::Session& session, const Line& own, bool replace) {
  const fs::path folder = session.trace_folder();
  if (Status allowed = schema::MayBeginTrace(folder, replace); !allowed.ok()) {
    return {Kind::kRefused, allowed};
  }
  return schema::HoldsRecording(folder) ? Admission{Kind::kReplacing} : EnterEmptied(session, own);
}

}  // namespace

Admission Admit(schema::Session& session, const Launch& launch, bool replace) {
  const fs::path folder = session.trace_folder();
  std::error_code ignored;
  if (Status made = schema::MakePrivateFolder(folder); !made.ok()) {
    return {fs::exists(folder, ignored) ? Kind::kRefused : Kind::kFailed, made};
  }
  const Line own = LineOf(session.name(), launch);
  // Making a folder is atomic on every network file system; flock is not.
  const fs::path turn = folder / schema::kTurnFolder;
  for (auto since = std::chrono::steady_clock::now();; std::this_thread::sleep_for(20ms)) {
    if (!fs::exists(turn, ignored) && BelongsThere(folder, launch, own, replace)) {
      return Enter(session, own, Kind::kJoined);
    }
    if (mkdir(turn.c_str(), 0700) == 0) break;
    if (errno != EEXIST) {
      const Status unwritable = SystemError(folder, "write");
      const Status allowed = schema::MayBeginTrace(folder, replace);
      return allowed.ok() ? Admission{Kind::kFailed, unwritable}
                          : Admission{Kind::kRefused, allowed};
    }
    if (std::chrono::steady_clock::now() - since > kMaxTurn) {
      if (rmdir(turn.c_str()) != 0 && errno != ENOENT) {
        return {Kind::kFailed, SystemError(turn, "remove")};
      }
      since = std::chrono::steady_clock::now();
    }
  }
  const Admission admission = BelongsThere(folder, launch, own, replace)
                                  ? Enter(session, own, Kind::kJoined)
                                  : BeginTrace(session, own, replace);
  if (admission.kind != Kind::kReplacing) rmdir(turn.c_str());
  return admission;
}

Admission ReplaceTrace(schema::Session& session, const Launch& launch, bool has_job_started) {
  const Admission admission = has_job_started
                                  ? EnterEmptied(session, LineOf(session.name(), launch))
                                  : Admission{Kind::kWithdrawn};
  rmdir((session.trace_folder() / schema::kTurnFolder).c_str());
  return admission;
}

bool ClaimReport(const fs::path& trace_folder, const std::string& session,
                 const std::string& occasion) {
  if (!Append(trace_folder, {session, kReportMark, occasion}).ok()) return true;
  const std::vector<Line> roster = ReadRoster(trace_folder);
  const auto entered =
      std::ranges::find(roster, session, [](const Line& line) { return line[kSession]; });
  const auto claim = std::find_if(entered, roster.end(), [&](const Line& line) {
    return line[kNaming] == kReportMark && line[kRun] == occasion;
  });
  return claim == roster.end() || (*claim)[kSession] == session;
}

}  // namespace gpurewind::recorder
