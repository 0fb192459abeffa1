#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind::viewer {

// The least that a row needs.
float RankHeight(const Painter& painter);

// Where not all ranks fit, those that stand out come first, and the rows begin with `first`.
void DrawRanksPanel(const Panel& panel, size_t first);

}  // namespace gpurewind::viewer
