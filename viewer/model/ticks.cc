#include "viewer/model/ticks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace gpurewind::viewer {
namespace {

struct Unit {
  double size;
  const char* name;
};

// Fractions of a minute or an hour are no round number of seconds, so those need a coarse step.
Unit TimeUnit(double largest, double step) {
  if (step >= 3600e9) return {3600e9, "h"};
  if (step >= 60e9) return {60e9, "min"};
  if (largest >= 1e9) return {1e9, "s"};
  if (largest >= 1e6) return {1e6, "ms"};
  return largest >= 1e3 ? Unit{1e3, "µs"} : Unit{1, "ns"};
}

// The first of 1, 2, 5, 10, ... that is at least `smallest`.
std::string InUnit(double value, double resolution, Unit unit) {
  const double decimals = std::ceil(-std::log10(resolution / unit.size) - 1e-9);
  return fmt::format("{:.{}f} {}", value / unit.size, std::max(0, static_cast<int>(decimals)),
                     unit.name);
}

template <typename Label>
std::vector<Tick> Multiples(double low, double high, double step, Label label) {
  std::vector<Tick> ticks;
  for (auto i = static_cast<int64_t>(std::ceil(low / step)); i * step <= high; ++i) {
    ticks.push_back({i * step, i == 0 ? "0" : label(i * step)});
  }
  return ticks;
}

}  // namespace

std::vector<Tick> TimeTicks(const TimeWindow& window, int intervals) {
  const double smallest = std::max(1.0, window.length() / std::max(intervals, 1));
  const Unit unit = TimeUnit(std::max(-window.start, window.end), smallest);
  const double step = std::round(RoundStep(smallest / unit.size) * unit.size);
  return Multiples(window.start, window.end, step,
                   [&](double time) { return InUnit(time, step, unit); });
}

std::vector<Tick> CountTicks(double low, double high, int intervals) {
  const double step = RoundStep(std::max(1.0, (high - low) / std::max(intervals, 1)));
  return Multiples(low, high, step,
                   [](double count) { return FormatCount(static_cast<int64_t>(count)); });
}

std::vector<Tick> ByteTicks(double high, int intervals) {
  const double step = std::exp2(std::ceil(std::log2(std::max(1.0, high / std::max(intervals, 1)))));
  return Multiples(0, high, step, [](double bytes) {
    const char* unit = "B";
    for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
      if (bytes < 1024) break;
      bytes /= 1024;
      unit = larger;
    }
    return fmt::format("{:g} {}", bytes, unit);
  });
}

std::string FormatMoment(double time, double resolution) {
  return InUnit(time, std::max(resolution, 1.0), TimeUnit(std::abs(time), 0));
}

}  // namespace gpurewind::viewer
