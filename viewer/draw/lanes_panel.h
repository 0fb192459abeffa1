#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind {

// Shows `rows` streams, beginning with `first` or as near to it as the trace has streams.
void DrawLanesPanel(const Panel& panel, size_t first, size_t rows);

}  // namespace gpurewind
