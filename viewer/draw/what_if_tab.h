// The settings to replay under, and how the replay differs from the recording.
#pragma once

#include "viewer/draw/controls.h"

namespace gpurewind::viewer {

void DrawWhatIfTab(const Scene& scene);

std::string TextOfWhatIfTab(const Column& column);

}  // namespace gpurewind::viewer
