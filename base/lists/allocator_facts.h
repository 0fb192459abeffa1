#pragma once

namespace gpurewind {

// About a process. Present if it changed PyTorch's allocator settings after the allocator was set
// up, so that kAllocatorSettingsFact holds for only part of the run.
inline constexpr char kAllocatorSettingsChangedFact[] = "allocator_settings_changed";

}  // namespace gpurewind
