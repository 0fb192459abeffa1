#include "replay/diagnose/host/stall.h"

#include <algorithm>

#include "schema/host_evidence.h"

namespace gpurewind {
namespace {

// A job's last breath moves something, and its end may be stamped a little later.
constexpr Time kLastBreath = kOneSecond / 2;

}  // namespace

std::optional<Stall> StallAt(const Outside& outside, Time moment) {
  std::optional<Stall> stall;
  for (const Observation* seen : outside.Seen(host::kStall)) {
    if (seen->time > moment) break;
    stall = {Shifted(seen->time, -std::max<int64_t>(seen->value, 0)), seen->time,
             outside.names()[seen->text] == host::kBusyStall};
  }
  for (const Observation* seen : outside.Seen(host::kStallEnded)) {
    if (stall && seen->time > stall->seen && seen->time < moment - kLastBreath) return std::nullopt;
  }
  return stall;
}

}  // namespace gpurewind
