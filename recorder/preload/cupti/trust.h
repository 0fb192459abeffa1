// When CUPTI's times are believed, and how much of it `--device-times auto` uses. No GPU has shown
// these bounds to be needed or enough: they stay well short of the failures that others report.
#pragma once

#include "schema/records.h"

namespace gpurewind::recorder::preload {

// Each buffer holds 100,000 records in 3.2 MB; CUPTI's own limit is 250. Under graphs it has been
// seen to reuse none, and with this limit its times failed after 900,000 records.
inline constexpr size_t kMaxCuptiBuffers = 8;
inline constexpr int64_t kMaxCuptiRecords = 250'000;
// Before 13.4 Update 1, its use of the CPU grows with a trace's length.
inline constexpr Time kMaxCuptiUse = 600'000'000'000;

struct CuptiUse {
  int64_t records = 0;
  Time since_first_record = 0;
  // Of the latest flush.
  int64_t records_flushed = 0;
  Time flush_cpu_time = 0;
};

// Why to stop, or null.
constexpr const char* SpentBudget(const CuptiUse& use) {
  if (use.records >= kMaxCuptiRecords) return "CUPTI was stopped after 250,000 operations";
  if (use.since_first_record >= kMaxCuptiUse) return "CUPTI was stopped after ten minutes";
  // A record takes about a microsecond to store.
  if (use.flush_cpu_time > 100'000'000 + 20'000 * use.records_flushed) {
    return "CUPTI was stopped when it became slow";
  }
  return nullptr;
}

// The device's times are put on the host's clock by interpolation, and are a little off.
inline constexpr Time kClockSlack = 10'000'000;

// An end of 0 is that of an operation that was still running.
constexpr bool AreTimesPossible(Time start, Time end, Time launched, Time delivered) {
  const Time last = end != 0 ? end : start;
  return launched - kClockSlack <= start && start <= last && last <= delivered + kClockSlack;
}

}  // namespace gpurewind::recorder::preload
