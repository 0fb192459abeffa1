#include "analysis/diagnose/memory/memory_trends.h"

#include <algorithm>
#include <map>

#include "analysis/diagnose/memory/thresholds.h"
#include "base/lists/trend_names.h"
#include "trace/derived/whole_run.h"

namespace gpurewind::analysis {
namespace {

constexpr int64_t kIntervals = 128;

using Points = std::vector<const Trend*>;

std::string_view FloorOf(MemoryLayer layer) {
  if (layer == MemoryLayer::Framework) return trend::kFrameworkFloor;
  return layer == MemoryLayer::FrameworkPinned ? trend::kPinnedFloor : trend::kDriverFloor;
}

int64_t Level(const Trend* point) { return std::clamp<int64_t>(point->value, 0, kMaxBlock); }

// The kept window has far more points for its length than the time before it.
Points EvenlySpaced(const Points& points) {
  Points even;
  Time opened = 0;
  for (const Trend* point : points) {
    const Time interval = (points.back()->time - points.front()->time) / kIntervals;
    if (even.empty() || point->time - opened >= interval) {
      even.push_back(point);
      opened = point->time;
    } else if (Level(point) < Level(even.back())) {
      even.back() = point;
    }
  }
  return even;
}

// Steady growth up to the end, in more and more blocks. Set-up is left out: it is one jump, or
// ends.
Growth Rise(const Points& points) {
  if (std::ssize(points) <= kMinRises) return {};
  std::vector<int64_t> rises;
  size_t first = 0;
  size_t last = 0;
  for (size_t i = 1; i < points.size(); ++i) {
    if (Level(points[i]) <= Level(points[i - 1]) || points[i]->count <= points[i - 1]->count) {
      continue;
    }
    if (rises.empty()) first = i - 1;
    last = i;
    rises.push_back(Level(points[i]) - Level(points[i - 1]));
  }
  const int64_t count = std::ssize(rises);
  if (count < kMinRises) return {};
  const size_t usual_gap = (last - first + count - 1) / count;
  // The last interval may be too short to have grown.
  if (last + 2 * usual_gap + 1 < points.size()) return {};

  const int64_t net = Level(points[last]) - Level(points[first]);
  std::ranges::sort(rises);
  int64_t steady = 0;
  for (const int64_t rise : rises) steady += std::min(rise, 4 * rises[count / 2]);
  // A level that only wanders has many rises too.
  if (net < steady / 2) return {};
  return {.kind = Growth::Kind::kEachStep,
          .bytes = std::min(net, steady),
          .rounds = count,
          .steps = points[first]->step >= 0 && points[last]->step > points[first]->step
                       ? points[last]->step - points[first]->step
                       : 0,
          .since = points[first]->time,
          .is_from_trends = true};
}

}  // namespace

Growth GrowthInTrends(const Process& process, const Names& names, const MemoryEvent& failure) {
  if (!IsWindow(process)) return {};
  std::map<StackId, Points> by_stack;
  for (const Trend& point : process.trends) {
    if (point.device == failure.device && point.time <= failure.time &&
        names[point.name] == FloorOf(failure.layer)) {
      by_stack[point.stack].push_back(&point);
    }
  }
  Growth growth = Rise(EvenlySpaced(by_stack[0]));
  OwnerTally owners(names);
  for (const auto& [stack, points] : by_stack) {
    if (const Growth own = stack != 0 ? Rise(EvenlySpaced(points)) : Growth(); own.bytes > 0) {
      owners.Add(stack, own.bytes, std::clamp<int64_t>(points.back()->count, 0, kMaxBlock));
    }
  }
  growth.sites = owners.LargestFirst();
  return growth;
}

}  // namespace gpurewind::analysis
