// What a Trend can measure. Each point is about the interval that ends at its time, and `step`
// counts the steps that had ended by then. Sizes are bytes.
#pragma once

namespace gpurewind::trend {

// The least that the program had asked for and not freed, which leaves out what comes and goes
// with each step; `count` is the fewest blocks. With a stack it is that call site's part. Only the
// largest sites have points.
inline constexpr char kFrameworkFloor[] = "framework.floor";
inline constexpr char kDriverFloor[] = "driver.floor";  // a framework's segments count here
inline constexpr char kPinnedFloor[] = "pinned.floor";  // a framework's pinned host memory
// The most, for the whole device; `count` is the number of requests.
inline constexpr char kFrameworkPeak[] = "framework.peak";
inline constexpr char kDriverPeak[] = "driver.peak";
inline constexpr char kPinnedPeak[] = "pinned.peak";
// The most that the framework had reserved.
inline constexpr char kFrameworkReserved[] = "framework.reserved";

// One point where a window begins: how many steps had ended.
inline constexpr char kSteps[] = "steps";

// Those that have a point for each interval.
inline constexpr const char* kNames[] = {kFrameworkFloor,   kDriverFloor, kPinnedFloor,
                                         kFrameworkPeak,    kDriverPeak,  kPinnedPeak,
                                         kFrameworkReserved};

}  // namespace gpurewind::trend
