#pragma once

#include <cupti.h>

#include <array>
#include <atomic>

#include "samples/standin/common/driver_client.h"

namespace gpurewind::standin {

// One switch for each function of the driver, and of the runtime.
class CallSwitches {
 public:
  static constexpr uint32_t kIds = 2048;

  void Set(Layer layer, uint32_t id, bool on) {
    Require(id < kIds, CUPTI_ERROR_INVALID_PARAMETER);
    switches_[static_cast<int>(layer)][id] = on;
  }
  void SetAll(Layer layer, bool on) {
    for (auto& one : switches_[static_cast<int>(layer)]) one = on;
  }
  bool On(Layer layer, uint32_t id) const {
    return id != 0 && id < kIds && switches_[static_cast<int>(layer)][id];
  }

 private:
  std::array<std::atomic<bool>, kIds> switches_[2] = {};
};

// callbacks.cc
void AttachToDriver();

// activities.cc
extern constinit CallSwitches recorded_calls;
void RecordExternalIds(uint32_t correlation);
void RecordCall(Layer layer, uint32_t id, uint32_t correlation, Nanoseconds start, int status);
uint64_t RecordIssue(const Activity& activity, uint32_t correlation);
void RecordTimes(uint64_t ticket, Nanoseconds start, Nanoseconds end);
void StopRecording();

// Generated.
const char* DriverCallbackName(int value);
const char* RuntimeCallbackName(int value);

}  // namespace gpurewind::standin
