#include "analysis/diagnose/host/stall.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/host/thresholds.h"
#include "base/lists/host_evidence.h"

namespace gpurewind::analysis {
namespace {

// What follows the name of the process that waited, if there is one.
constexpr std::pair<std::string_view, std::string_view> kExcuses[] = {
    {host::kQuietClients, "was listening on a socket, as an idle server or notebook does"},
    {host::kQuietListener,
     "was listening on a socket, and a main thread was waiting for something else; the job may "
     "have been an idle server, or hung beside one"},
    {host::kQuietService,
     "was waiting on a socket whose peer is no rank of the job, and the trace cannot tell whether "
     "that peer will answer"},
    {host::kQuietFlush, "was waiting for a file system to store what it had written"},
    {host::kQuietDevice,
     "several operations lay before the next progress marker, so the device may have been "
     "finishing them unseen"},
    {host::kQuietWorkers,
     "no device got work and the main threads slept, but other threads or helpers were at work; "
     "the job may have been waiting for them, or hung beside them"},
};

std::optional<Stall> SpellAt(const HostEvidence& outside, std::string_view name, Time moment) {
  std::optional<Stall> stall;
  for (const Observation* seen : outside.Seen(name)) {
    if (seen->time > moment) break;
    stall = {Shifted(seen->time, -std::max<int64_t>(seen->value, 0)), seen->time,
             outside.names()[seen->text] == host::kBusyStall, name != host::kStall ? name : "",
             seen->pid};
  }
  for (const Observation* seen : outside.Seen(host::kStallEnded)) {
    if (stall && seen->time > stall->seen && seen->time < moment - kExitActivitySlack)
      return std::nullopt;
  }
  return stall;
}

}  // namespace

std::optional<Stall> StallAt(const HostEvidence& outside, Time moment) {
  return SpellAt(outside, host::kStall, moment);
}

std::optional<Stall> QuietSpellAt(const HostEvidence& outside, Time moment) {
  std::optional<Stall> latest;
  for (const auto& [name, text] : kExcuses) {
    const std::optional<Stall> spell = SpellAt(outside, name, moment);
    if (spell && (!latest || spell->seen > latest->seen)) latest = spell;
  }
  return latest;
}

std::string ExcuseText(const HostEvidence& outside, const Stall& spell) {
  const std::string_view text =
      std::ranges::find(kExcuses, spell.excuse, [](auto& entry) { return entry.first; })->second;
  return spell.pid != 0 ? fmt::format("{} {}", outside.Label(spell.pid), text) : std::string(text);
}

}  // namespace gpurewind::analysis
