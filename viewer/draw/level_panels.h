// The panels that plot a level over time.
#pragma once

#include "viewer/draw/panel.h"

namespace gpurewind {

void DrawQueuePanel(const Panel& panel);
void DrawMemoryPanel(const Panel& panel);

}  // namespace gpurewind
