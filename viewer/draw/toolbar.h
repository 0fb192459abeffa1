#pragma once

#include "viewer/draw/controls.h"

namespace gpurewind::viewer {

void DrawToolbar(const Scene& scene, const Box& box);

}  // namespace gpurewind::viewer
