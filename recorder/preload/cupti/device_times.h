// Has CUPTI say when each operation ran, and whether any call went past the hooks. CUPTI serves one
// tool at a time, so this stops for good when the job's own profiler asks for it.
#pragma once

namespace gpurewind::preload {

// Call once, after the driver has started. Any failure becomes a Gap.
void StartDeviceTimes();

}  // namespace gpurewind::preload
