#include "recorder/supervisor/watch/stall_detector.h"

#include <algorithm>

#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

// What heartbeats, watchdogs and loggers may use in each process, for each nanosecond.
constexpr double kIdleCpu = 0.05;
constexpr double kIdleTraffic = 4096.0 / kSecond;
// More than metrics come to.
constexpr double kSlowestUpload = 256.0 * 1024 / kSecond;
constexpr int64_t kMinGrowth = 4 << 20;
// The kernel counts CPU time in ticks of this length, so an idle process shows one now and then.
constexpr Time kCpuTick = 10 * kMillisecond;

}  // namespace

bool AllWaitForDevices(const std::vector<ProcessPulse>& processes) {
  size_t workers = 0;
  size_t waiting = 0;
  for (const ProcessPulse& process : processes) {
    workers += process.last_device_progress != 0 || process.is_late_rank ? 1 : 0;
    waiting += process.last_device_progress != 0 && process.waits_for_device ? 1 : 0;
  }
  return workers > 0 && waiting == workers;
}

bool StallDetector::Bucket::Overflows(double added, double rate, Time elapsed, Time depth) {
  level = std::max(0.0, level + added - rate * static_cast<double>(elapsed));
  if (level <= rate * static_cast<double>(depth)) return false;
  level = 0;
  return true;
}

StallDetector::StallDetector(Time stall_after, Time start)
    : stall_after_(stall_after),
      last_look_(start),
      last_movement_(start),
      last_sure_movement_(start) {}

Time StallDetector::period() const {
  return std::clamp(stall_after_ / 10, 20 * kMillisecond, 250 * kMillisecond);
}

void StallDetector::Skip(Time length) {
  last_movement_ += length;
  last_sure_movement_ += length;
}

void StallDetector::Observe(Time now, const std::vector<ProcessPulse>& processes) {
  const Time elapsed = now - std::exchange(last_look_, now);
  const Time depth = stall_after_ / 4;
  const Time cpu_depth = std::max(depth, static_cast<Time>(2 * kCpuTick / kIdleCpu));
  for (const ProcessPulse& process : processes) {
    last_device_progress_ = std::max(last_device_progress_, process.last_device_progress);
  }
  last_sure_movement_ = std::max(last_sure_movement_, last_device_progress_);
  const bool all_wait = AllWaitForDevices(processes);

  std::map<pid_t, History> histories;
  for (const ProcessPulse& process : processes) {
    History& history = histories[process.pid] = histories_[process.pid];
    const ProcessPulse last = std::exchange(history.last, process);
    const int64_t written = process.written - last.written;
    const bool computes = history.cpu.Overflows(static_cast<double>(process.cpu - last.cpu),
                                                kIdleCpu, elapsed, cpu_depth);
    const bool transfers = history.traffic.Overflows(
        static_cast<double>(process.read - last.read + written), kIdleTraffic, elapsed, depth);
    const bool streams = history.stream.Overflows(
        static_cast<double>(process.streamed - last.streamed), kIdleTraffic, elapsed, depth);
    const bool grows = process.resident - history.settled_resident >= kMinGrowth;
    if (grows || process.resident < history.settled_resident) {
      history.settled_resident = process.resident;
    }
    const bool saves = history.save.Overflows(static_cast<double>(process.saved - last.saved),
                                              kIdleTraffic, elapsed, depth);
    const bool uploads = history.upload.Overflows(
        static_cast<double>(process.streamed - last.streamed), kSlowestUpload, elapsed, depth);
    if (process.is_launcher) continue;
    // One thread may write a checkpoint while another waits for the device.
    if (saves || uploads) last_sure_movement_ = now;
    if (all_wait || process.waits_for_device) continue;

    // With no device to go by, a line of output may be all that a slow job shows.
    const bool speaks = last_device_progress_ == 0 && written > 0;
    if (transfers || streams || grows || speaks ||
        (computes && process.last_device_progress == 0)) {
      last_sure_movement_ = now;
    }
    if (computes) last_movement_ = now;
  }
  histories_ = std::move(histories);
  last_movement_ = std::max(last_movement_, last_sure_movement_);
}

}  // namespace gpurewind::recorder
