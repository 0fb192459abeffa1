#include "replay/gpu/device/clock.h"

#include <thread>

namespace gpurewind::replay::gpu {

void Clock::SleepUntil(Time time) const {
  constexpr Time kOvershoot = 80'000;
  for (Time left = time - Now(); left > 0; left = time - Now()) {
    if (left > kOvershoot) std::this_thread::sleep_for(std::chrono::nanoseconds(left - kOvershoot));
  }
}

}  // namespace gpurewind::replay::gpu
