// Has CUPTI say when each operation ran, and whether any call went past the hooks. It stops for
// good when the job's own profiler asks for CUPTI, and under `auto`, at a budget or a sign of
// trouble. CUPTI is never finalised, which races the job's threads.
#pragma once

namespace gpurewind::recorder::preload {

// Call once, after the driver has started. Any failure becomes a Gap.
void StartDeviceTimes();

// Stores the times that CUPTI still holds.
void StopDeviceTimesAtExit();

// Call before a graph is captured or instantiated: some graphs are not safe under CUPTI.
void StopDeviceTimesForGraph(const void* caller);

// Call when a capture has been counted, and before it begins. CUPTI is then left alone until it
// ends.
void AwaitIdleCupti();

}  // namespace gpurewind::recorder::preload
