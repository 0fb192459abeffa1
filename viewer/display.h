// Where frames go: a window, or a PNG file.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/status.h"
#include "viewer/draw/controls.h"

namespace gpurewind::viewer {

struct Size {
  int width;
  int height;
};

struct DisplayOptions {
  std::optional<Size> size;    // in pixels
  std::optional<float> scale;  // of text and lines
  Controls controls;
};

// Calls `begin` once there is a window, and returns when the user closes it.
Status ShowWindow(Workspace& workspace, const DisplayOptions& options,
                  const std::function<void()>& begin);

// Needs no display and no OpenGL.
Status WriteScreenshot(Workspace& workspace, const DisplayOptions& options,
                       const std::filesystem::path& path);

}  // namespace gpurewind::viewer
