#include "schema/retention/measured_lengths.h"

#include <algorithm>

namespace gpurewind::schema {
namespace {

// More than a host launches between two drains.
constexpr size_t kLatestLaunches = 1 << 14;
constexpr size_t kMaxLikenesses = 4096;

}  // namespace

std::vector<MeasuredLength> ParseLengths(std::string_view bytes) {
  std::vector<MeasuredLength> lengths(bytes.size() / sizeof(MeasuredLength));
  bytes.copy(reinterpret_cast<char*>(lengths.data()), lengths.size() * sizeof(MeasuredLength));
  return lengths;
}

std::string_view BytesOf(const std::vector<MeasuredLength>& lengths) {
  return {reinterpret_cast<const char*>(lengths.data()), lengths.size() * sizeof(MeasuredLength)};
}

LengthKeeper::Launch* LengthKeeper::LaunchOf(uint32_t correlation) {
  if (correlation == 0) return nullptr;
  latest_.resize(kLatestLaunches);
  Launch& launch = latest_[correlation % kLatestLaunches];
  if (launch.correlation == correlation) return &launch;
  // Correlations count up, and wrap around.
  if (launch.correlation != 0 && static_cast<int32_t>(correlation - launch.correlation) < 0) {
    return nullptr;
  }
  Fold(std::exchange(launch, {correlation}), sums_);
  return &launch;
}

void LengthKeeper::Add(const ReturnedCall& call) {
  Launch* launch = LaunchOf(call.result.correlation());
  if (launch == nullptr) return;
  // The driver calls beneath one runtime call share a correlation, and cannot be told apart.
  launch->is_spoiled |= launch->likeness.has_value();
  const CallEntry& entry = call.entry;
  launch->likeness =
      entry.kind() == CallKind::GraphLaunch
          ? Likeness(entry.object(), 0, 0)
          : Likeness(0, entry.bytes(), entry.label() != 0 ? entry.label() : entry.name());
}

void LengthKeeper::Add(const Activity& activity) {
  Launch* launch = LaunchOf(activity.correlation());
  if (launch == nullptr) return;
  launch->is_spoiled |= activity.start() <= 0 || activity.end() < activity.start();
  launch->start = std::min(launch->start, activity.start());
  launch->end = std::max(launch->end, activity.end());
}

void LengthKeeper::Fold(const Launch& launch, Sums& sums) {
  if (!launch.likeness || launch.is_spoiled || launch.end == 0) return;
  if (sums.size() == kMaxLikenesses && !sums.contains(*launch.likeness)) return;
  Sum& sum = sums[*launch.likeness];
  if (sum.count == UINT32_MAX) return;
  sum.time += static_cast<double>(launch.end - launch.start);
  ++sum.count;
}

std::vector<MeasuredLength> LengthKeeper::Lengths() const {
  Sums sums = sums_;
  for (const Launch& launch : latest_) Fold(launch, sums);
  std::vector<MeasuredLength> lengths;
  for (const auto& [likeness, sum] : sums) {
    const auto [graph, bytes, name] = likeness;
    const auto mean = static_cast<Time>(std::min(sum.time / sum.count, 1e18));
    lengths.push_back({graph, bytes, mean, name, sum.count});
  }
  return lengths;
}

}  // namespace gpurewind::schema
