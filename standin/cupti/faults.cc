#include "standin/cupti/faults.h"

#include <unistd.h>

#include <csignal>

#include "standin/cupti/tracing.h"

namespace gpurewind::standin {
namespace {

constexpr uint64_t kRecordsPerDeviceBuffer = 100'000;
constexpr size_t kDeviceBufferBytes = 3'200'000;
constexpr uint64_t kWildError = 100'000'000'000'000;
constexpr uint64_t kEarlyBy = 1'000'000'000;

CuptiFaults Chosen() {
  const char* text = std::getenv(kCuptiFaultsVariable);
  return CuptiFaults::Parse(text != nullptr ? text : "").value_or(CuptiFaults());
}

bool StrikesAt(CuptiFault fault, uint64_t records) {
  static const CuptiFaults kChosen = Chosen();
  return kChosen.Strikes(fault, records);
}

}  // namespace

constinit std::atomic<uint64_t> records_issued = 0;

bool Strikes(CuptiFault fault) { return StrikesAt(fault, records_issued); }

void HangIf(CuptiFault fault) {
  while (Strikes(fault)) pause();
}

void CrashIf(CuptiFault fault) {
  if (Strikes(fault)) raise(SIGSEGV);
}

void SpoilTimes(uint64_t record, size_t buffer_limit, uint64_t* times) {
  if (times[0] == 0) return;
  const bool has_no_buffer =
      StrikesAt(CuptiFault::kLeak, record) && record / kRecordsPerDeviceBuffer >= buffer_limit;
  if (has_no_buffer || StrikesAt(CuptiFault::kZeroTimes, record)) {
    times[0] = times[1] = 0;
    return;
  }
  if (StrikesAt(CuptiFault::kOverlappingTimes, record)) times[1] += times[1] - times[0];
  const bool is_wild = StrikesAt(CuptiFault::kWildTime, record) &&
                       (record == 0 || !StrikesAt(CuptiFault::kWildTime, record - 1));
  const uint64_t shift =
      (is_wild ? kWildError : 0) - (StrikesAt(CuptiFault::kEarlyTimes, record) ? kEarlyBy : 0);
  times[0] += shift;
  times[1] += shift;
}

void LeakDeviceBuffers(size_t buffer_limit) {
  static uint64_t taken = 0;
  if (!Strikes(CuptiFault::kLeak)) return;
  for (; taken < std::min(records_issued / kRecordsPerDeviceBuffer, buffer_limit); ++taken) {
    Unobserved([] {
      DRIVER(cuCtxPushCurrent, 4000).Try(PrimaryContext(0));
      CUdeviceptr buffer = 0;
      DRIVER(cuMemAlloc, 3020).Try(&buffer, kDeviceBufferBytes);
      DRIVER(cuCtxPopCurrent, 4000).Try(nullptr);
    });
  }
}

}  // namespace gpurewind::standin
