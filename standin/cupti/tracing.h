#pragma once

#include <cupti.h>

#include <array>
#include <atomic>

#include "standin/common/driver_client.h"
#include "standin/cupti/faults.h"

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
// Runs CUPTI's own calls to the driver, of which no subscriber hears.
void Unobserved(void (*calls)());
bool AnyCaptureIsOpen();

// faults.cc
extern constinit std::atomic<uint64_t> records_issued;
inline bool HasCuptiFaults() {
  static const bool kHasAny = std::getenv(kCuptiFaultsVariable) != nullptr;
  return kHasAny;
}
bool Strikes(CuptiFault fault);
void HangIf(CuptiFault fault);
void CrashIf(CuptiFault fault);
// `times` are the start and end of the record of that number.
void SpoilTimes(uint64_t record, size_t buffer_limit, uint64_t* times);
void LeakDeviceBuffers(size_t buffer_limit);

// activities.cc
extern constinit CallSwitches recorded_calls;
void RecordExternalIds(uint32_t correlation);
void RecordCall(Layer layer, uint32_t id, uint32_t correlation, Nanoseconds start, int status);
uint64_t RecordIssue(const Activity& activity, uint32_t correlation);
void RecordTimes(uint64_t ticket, Nanoseconds start, Nanoseconds end);
bool RecordsKernels();
void StopRecording();

// Generated.
const char* DriverCallbackName(int value);
const char* RuntimeCallbackName(int value);

}  // namespace gpurewind::standin
