// What stands above the panels and tells where in time they are.
#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind::viewer {

// The whole run in miniature, as the panel's window, with the part on screen framed.
void DrawOverview(const Panel& panel, const TimeWindow& shown);

void DrawTimeAxis(const Panel& panel);

// Each begins on the axis, which is the panel's box.
void DrawCursor(const Panel& panel, const std::vector<Box>& below);
void DrawRange(const Panel& panel, Interval range, float bottom);

}  // namespace gpurewind::viewer
