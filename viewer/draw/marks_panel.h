#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind::viewer {

float MarksHeight(const Painter& painter, const Scales& scales);

// Names the marks in the panel's box, and carries them through the boxes `below`.
void DrawMarksPanel(const Panel& panel, const std::vector<Box>& below);

}  // namespace gpurewind::viewer
