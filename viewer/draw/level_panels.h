// The panels that plot a level over time.
#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind::viewer {

void DrawQueuePanel(const Panel& panel);
void DrawMemoryPanel(const Panel& panel);
void DrawHostMemoryPanel(const Panel& panel);

}  // namespace gpurewind::viewer
