#include "trace/formats/native/missing_files.h"

#include <algorithm>

#include "base/lists/launch_facts.h"
#include "schema/chunks/inventory.h"

namespace gpurewind::inline trace {
namespace {

using Kind = FileFault::Kind;

std::string SupervisorOf(const std::string& session) { return schema::StemOf({session}); }

}  // namespace

void MissingFiles::Add(const schema::Source& source, bool is_closed, bool is_torn, Facts& facts) {
  found_[schema::StemOf(source)] = {is_closed, is_torn};
  if (source.pid != 0) return;
  if (facts.contains(schema::kClosesFilesFact)) closing_sessions_.insert(source.session);
  if (facts.contains(kAloneFact)) lone_sessions_.insert(source.session);
  const auto take = [&](std::string_view prefix, std::set<std::string>& names) {
    for (const auto& [key, value] : facts) {
      if (key.starts_with(prefix)) names.insert(key.substr(prefix.size()));
    }
  };
  take(schema::kSourceFactPrefix, listed_);
  take(schema::kRosterFactPrefix, notes_.roster);
  take(schema::kOpenSessionFactPrefix, notes_.open_sessions);
  std::erase_if(
      facts, [](const auto& fact) { return fact.first.starts_with(schema::kInventoryFactPrefix); });
}

bool MissingFiles::IsForeign(const std::string& session) const {
  return schema::IsRecordedSession(session) && !notes_.roster.empty() &&
         !notes_.roster.contains(session) && !notes_.open_sessions.contains(session);
}

std::vector<FileFault> MissingFiles::Find(int64_t removed) const {
  std::vector<FileFault> faults;
  std::set<std::string> wanted;
  for (const std::string& session : notes_.roster) wanted.insert(SupervisorOf(session));
  for (const auto& [stem, ending] : found_) {
    const std::string session = schema::SessionOfFile(stem);
    const std::string supervisor = SupervisorOf(session);
    if (IsForeign(session) && !found_.contains(supervisor)) {
      faults.push_back({Kind::kForeign, stem});
      continue;
    }
    if (IsForeign(session) && stem == supervisor && lone_sessions_.contains(session)) {
      faults.push_back({Kind::kOtherRun, stem});
    }
    // Only a release that closes its files always writes a supervisor's.
    if (ending.is_closed) wanted.insert(supervisor);
    const bool must_be_closed = listed_.contains(stem) || closing_sessions_.contains(session);
    if (!notes_.open_sessions.contains(session) &&
        (ending.is_torn || (must_be_closed && !ending.is_closed))) {
      faults.push_back({Kind::kCut, stem});
    }
  }
  const auto is_absent = [&](const std::string& stem) { return !found_.contains(stem); };
  if (std::ranges::count_if(listed_, is_absent) > removed)
    wanted.insert(listed_.begin(), listed_.end());
  for (const std::string& stem : wanted) {
    if (is_absent(stem)) faults.push_back({Kind::kMissing, stem});
  }
  return faults;
}

}  // namespace gpurewind::inline trace
