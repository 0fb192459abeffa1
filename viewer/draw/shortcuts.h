// The keys, and the help that lists them.
#pragma once

#include "viewer/draw/timeline_view.h"

namespace gpurewind::viewer {

inline constexpr double kZoomStep = 1.25;
inline constexpr double kPanStep = 0.1;

void HandleKeys(const Scene& scene, TimelineView& timelines);

// Whether a key is held that repeats.
bool IsKeyRepeating();

void DrawHelp(const Scene& scene);

}  // namespace gpurewind::viewer
