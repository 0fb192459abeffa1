#include "trace/derived/endings.h"

#include <algorithm>
#include <csignal>

#include "trace/derived/series.h"

namespace gpurewind {
namespace {

// More requests or launches than this after a failure are work, not an error handler.
constexpr int64_t kLongestUnwinding = 32;

int64_t SizeOf(const MemoryEvent& event) {
  const bool is_failure = event.action == MemoryAction::OutOfMemory;
  return event.bytes == kUnknownSize && !is_failure ? event.block : event.bytes;
}

int64_t LaunchesAfter(const Process& process, Time time) {
  return process.operations.end() -
         std::ranges::upper_bound(process.operations, time, {}, [&](const Operation& operation) {
           return process.IssueTime(operation);
         });
}

}  // namespace

bool Failed(const Process& process) { return process.signal || process.exit_code > 0; }

bool WasKilledFromOutside(const Process& process) {
  constexpr int32_t kSignals[] = {SIGKILL, SIGTERM, SIGINT,  SIGHUP,
                                  SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
  return process.signal && std::ranges::count(kSignals, *process.signal) > 0;
}

const Process* FirstToFail(const Trace& trace) {
  const Process* first = nullptr;
  for (const Process& process : trace.processes) {
    // Helpers that never touch CUDA often fail by design, as a shell's tests do.
    const bool matters = process.is_job || process.rank || !process.calls.empty();
    if (Failed(process) && matters &&
        (first == nullptr || process.end.value_or(kNever) < first->end.value_or(kNever))) {
      first = &process;
    }
  }
  return first;
}

bool WorkedOnAfter(const Process& process, Time time) {
  return LaunchesAfter(process, time) > (WasKilledFromOutside(process) ? 0 : kLongestUnwinding);
}

std::vector<const MemoryEvent*> FatalFailures(const Process& process) {
  std::vector<const MemoryEvent*> fatal;
  if (process.exit_code == 0) return fatal;
  const auto look_at = [&](auto counts) {
    int64_t later_requests = 0;
    int64_t largest_later = -1;
    for (auto event = process.memory.rbegin();
         event != process.memory.rend() && later_requests <= kLongestUnwinding; ++event) {
      if (!counts(*event)) continue;
      if (event->action == MemoryAction::Allocate) {
        ++later_requests;
        largest_later = std::max(largest_later, SizeOf(*event));
      } else if (event->action == MemoryAction::OutOfMemory &&
                 (later_requests == 0 || largest_later < SizeOf(*event) / 4) &&
                 !WorkedOnAfter(process, event->time)) {
        fatal.push_back(&*event);
      }
    }
  };
  for (const Device& device : process.devices) {
    const bool has_framework = HasFrameworkMemory(process, device.ordinal);
    look_at([&](const MemoryEvent& event) {
      return event.device == device.ordinal && CountsOnDevice(event, has_framework);
    });
  }
  look_at([](const MemoryEvent& event) { return event.layer == MemoryLayer::FrameworkPinned; });
  std::ranges::sort(fatal);
  return fatal;
}

const MemoryEvent* FatalOutOfMemory(const Process& process) {
  const std::vector<const MemoryEvent*> fatal = FatalFailures(process);
  return fatal.empty() ? nullptr : fatal.front();
}

}  // namespace gpurewind
