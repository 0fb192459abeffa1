#include "replay/gpu/device/events.h"

#include <cmath>

namespace gpurewind::replay::gpu {

CUevent EventPool::Take() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) Cuda().EventCreate(&idle_.emplace_back(), flags_);
  CUevent event = idle_.back();
  idle_.pop_back();
  return event;
}

Event EventPool::Record(CUstream stream) {
  Event event(Take(), [this](CUevent unused) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(unused);
  });
  Cuda().EventRecord(event.get(), stream);
  return event;
}

int64_t NanosecondsBetween(const Event& first, const Event& second) {
  float milliseconds = 0;
  Cuda().EventElapsedTime(&milliseconds, first.get(), second.get());
  return std::llround(static_cast<double>(milliseconds) * 1e6);
}

}  // namespace gpurewind::replay::gpu
