// What a trace is, and its verdict.
#pragma once

#include "viewer/draw/controls.h"

namespace gpurewind::viewer {

float BannerHeight(const Painter& painter, const Column& column, float width);

// True if the user asks to close the trace.
bool DrawBanner(const Scene& scene, size_t column, const Box& box);

}  // namespace gpurewind::viewer
