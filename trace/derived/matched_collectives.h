// Which operations of different ranks are one collective, so that waiting for peers can be derived.
#pragma once

#include <vector>

#include "trace/derived/stream_order.h"

namespace gpurewind {

struct Attendee {
  Index process;
  Index work;
  Time transfer;  // from the last arrival to this rank's end
};

// No attendee finishes before all have started.
using Meeting = std::vector<Attendee>;

struct Meetings {
  std::vector<Meeting> all;
  // By process: added to its times, gives the first process's clock.
  std::vector<Time> clock_offsets;
};

Meetings FindMeetings(const Trace& trace, std::span<const StreamOrder* const> orders);

}  // namespace gpurewind
