#include "viewer/model/pyramid.h"

#include <algorithm>

namespace gpurewind {
namespace {

constexpr size_t kFanOut = 8;

void Include(Extremes& all, Extremes part) {
  all = {std::min(all.low, part.low), std::max(all.high, part.high)};
}

Extremes AsExtremes(int64_t value) { return {value, value}; }
Extremes AsExtremes(Extremes extremes) { return extremes; }

template <typename Entry>
std::vector<Extremes> Coarsen(const std::vector<Entry>& entries) {
  std::vector<Extremes> level(entries.size() / kFanOut);
  for (size_t i = 0; i < level.size(); ++i) {
    level[i] = AsExtremes(entries[i * kFanOut]);
    for (size_t j = 1; j < kFanOut; ++j) Include(level[i], AsExtremes(entries[i * kFanOut + j]));
  }
  return level;
}

// Takes in the entries at both ends that fill no whole group, and leaves the range of the groups.
template <typename Entry>
void IncludeEnds(const std::vector<Entry>& entries, size_t& first, size_t& last, Extremes& all) {
  while (first < last && first % kFanOut != 0) Include(all, AsExtremes(entries[first++]));
  while (first < last && last % kFanOut != 0) Include(all, AsExtremes(entries[--last]));
  first /= kFanOut;
  last /= kFanOut;
}

}  // namespace

Pyramid::Pyramid(Series series) : series_(std::move(series)), peak_(series_.Peak()) {
  levels_.push_back(Coarsen(series_.values));
  while (levels_.back().size() >= kFanOut) levels_.push_back(Coarsen(levels_.back()));
}

Extremes Pyramid::Over(size_t first, size_t last) const {
  Extremes all = AsExtremes(first == 0 ? 0 : series_.values[first - 1]);
  IncludeEnds(series_.values, first, last, all);
  for (size_t level = 0; first < last; ++level) IncludeEnds(levels_[level], first, last, all);
  return all;
}

std::vector<Extremes> Pyramid::Sample(const TimeWindow& window, int pixels) const {
  const std::vector<Time>& times = series_.times;
  const auto first_from = [&](size_t known_earlier, double time) -> size_t {
    return std::lower_bound(times.begin() + known_earlier, times.end(), time) - times.begin();
  };
  std::vector<Extremes> samples;
  samples.reserve(pixels);
  size_t first = first_from(0, window.start);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    const size_t last = first_from(first, window.TimeAt((pixel + 1.0) / pixels));
    samples.push_back(Over(first, last));
    first = last;
  }
  return samples;
}

}  // namespace gpurewind
