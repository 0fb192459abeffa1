// Which operations of different ranks are one collective, so that waiting for peers can be derived.
#pragma once

#include <vector>

#include "trace/derived/stream_order.h"

namespace gpurewind::inline trace {

// What all ranks of one collective agree on. A send and its receive count apart from the rest.
struct CollectiveKey {
  uint64_t communicator = 0;
  int64_t sequence = 0;
  int32_t source = -1;
  int32_t destination = -1;

  auto operator<=>(const CollectiveKey&) const = default;
};

// Empty if the trace does not tell its communicator, its number or its kernel.
std::optional<CollectiveKey> KeyOf(const ProcessInfo& process, const Names& names,
                                   const Collective& collective);

// Whether no member can finish it before all have arrived. A broadcast's root, or a sender, can.
bool NeedsEveryMember(std::string_view name);

struct Participant {
  Index process;
  Index work;
  Time transfer;  // from the last arrival to this rank's end
};

// No participant finishes before all have started.
using MatchedCollective = std::vector<Participant>;

struct MatchedCollectives {
  std::vector<MatchedCollective> all;
  // By process: added to its times, gives the first process's clock.
  std::vector<Time> clock_offsets;
};

MatchedCollectives MatchCollectives(const Trace& trace, std::span<const StreamOrder* const> orders);

}  // namespace gpurewind::inline trace
