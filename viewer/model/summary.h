// What a trace's header says.
#pragma once

#include <string>
#include <vector>

#include "viewer/model/timeline.h"

namespace gpurewind {

enum class Tone { kNeutral, kGood, kBad };

struct Figure {
  std::string name;
  std::string value;

  bool operator==(const Figure&) const = default;
};

struct Summary {
  std::string origin;  // "Recording", "Replay", or the format that it was imported from
  std::string outcome;
  Tone tone = Tone::kNeutral;
  std::vector<Figure> settings;  // the device, and what the run was held to
  std::vector<Figure> peaks;
};

Summary Summarize(const Timeline& timeline);

}  // namespace gpurewind
