// What is told of one kernel, call or range.
#pragma once

#include <optional>

#include "viewer/model/readout.h"

namespace gpurewind::viewer {

Readout ReadItem(const Timeline& timeline, Item item);

// The same, or a count if several are folded together.
Readout ReadSlice(const Timeline& timeline, const Slice& slice, const TimeWindow& pixel);

// An operation's launch, or the first operation of a launch.
std::optional<Item> PartnerOf(const Timeline& timeline, Item item);

// The call, operation or collective that begins or ends just then, as a claim's time may.
std::optional<Item> ItemAt(const Timeline& timeline, Time time);

}  // namespace gpurewind::viewer
