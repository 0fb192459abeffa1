#pragma once

#include "viewer/draw/painter.h"

namespace gpurewind::viewer {

// Gives Dear ImGui's and ImPlot's own widgets the palette and the painter's scale.
void ApplyStyle(const Painter& painter);

}  // namespace gpurewind::viewer
