// What hovering tells.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "viewer/model/summary.h"
#include "viewer/model/timeline.h"

namespace gpurewind {

struct Readout {
  std::string title;
  std::string detail;
  std::vector<Figure> figures;
};

// `pixel` is the time under the pointer. Values are those at its end, with any higher one in it.
Readout ReadQueue(const Timeline& timeline, const TimeWindow& pixel);
Readout ReadMemory(const Timeline& timeline, const TimeWindow& pixel);

// Empty if nothing is within a few pixels.
std::optional<Readout> ReadLane(const Timeline& timeline, const StreamLane& lane,
                                const TimeWindow& pixel);
std::vector<Readout> ReadMarks(const Timeline& timeline, const TimeWindow& pixel);

// Printable, and never empty.
std::string OperationName(const Timeline& timeline, Index row);

}  // namespace gpurewind
