#include "viewer/model/pyramid.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gpurewind::viewer {
namespace {

constexpr size_t kBitsPerLevel = 2;
constexpr size_t kFanOut = 1 << kBitsPerLevel;

void Include(Extremes& all, Extremes part) {
  all = {std::min(all.low, part.low), std::max(all.high, part.high)};
}

}  // namespace

Pyramid::Pyramid(Series series) : series_(std::move(series)) {
  if (series_.values.empty()) return;
  const auto highest = std::ranges::max_element(series_.values);
  peak_ = *highest;
  peak_time_ = series_.times[highest - series_.values.begin()];
  for (size_t size = series_.values.size() / kFanOut; size > 0; size /= kFanOut) {
    std::vector<Group> level(size);
    for (size_t i = 0; i < size; ++i) {
      Group& group = level[i] = GroupAt(levels_.size(), i * kFanOut);
      for (size_t j = 1; j < kFanOut; ++j) {
        const Group part = GroupAt(levels_.size(), i * kFanOut + j);
        Include(group.extremes, part.extremes);
        group.last = part.last;
        group.final_value = part.final_value;
      }
    }
    levels_.push_back(std::move(level));
  }
}

inline Pyramid::Group Pyramid::GroupAt(size_t level, size_t index) const {
  if (level > 0) return levels_[level - 1][index];
  const int64_t value = series_.values[index];
  return {series_.times[index], series_.times[index], {value, value}, value};
}

size_t Pyramid::FirstFrom(double time) const {
  return std::lower_bound(series_.times.begin(), series_.times.end(), time) - series_.times.begin();
}

template <typename Visit>
void Pyramid::Walk(size_t first, size_t last, double longest, Visit visit) const {
  for (size_t level = 0; first < last; first += size_t{1} << (level * kBitsPerLevel)) {
    level = std::min<size_t>(
        {level + 1, levels_.size(), static_cast<size_t>(std::countr_zero(first)) / kBitsPerLevel});
    for (;; --level) {
      const size_t shift = level * kBitsPerLevel;
      if (first + (size_t{1} << shift) > last) continue;
      const Group group = GroupAt(level, first >> shift);
      if (static_cast<double>(group.last) - static_cast<double>(group.first) > longest) continue;
      visit(group);
      break;
    }
  }
}

Extremes Pyramid::Over(const TimeWindow& window) const {
  const size_t first = FirstFrom(window.start);
  const int64_t before = first == 0 ? 0 : series_.values[first - 1];
  Extremes all{before, before};
  Walk(first, FirstFrom(window.end), INFINITY,
       [&](const Group& group) { Include(all, group.extremes); });
  return all;
}

std::vector<Extremes> Pyramid::Sample(const TimeWindow& window, int pixels) const {
  const size_t first = FirstFrom(window.start);
  int64_t value = first == 0 ? 0 : series_.values[first - 1];
  const double pixel_length = window.length() / pixels;
  const double pixels_per_time = pixels / window.length();
  std::vector<Extremes> samples(pixels);
  int reached = 0;
  Walk(first, FirstFrom(window.end), pixel_length, [&](const Group& group) {
    const double middle = (static_cast<double>(group.first) + static_cast<double>(group.last)) / 2;
    const int pixel =
        std::clamp(static_cast<int>((middle - window.start) * pixels_per_time), 0, pixels - 1);
    while (reached <= pixel) samples[reached++] = {value, value};
    Include(samples[pixel], group.extremes);
    value = group.final_value;
  });
  while (reached < pixels) samples[reached++] = {value, value};
  return samples;
}

}  // namespace gpurewind::viewer
