// Where frames go: a window, or a PNG file.
#pragma once

#include <filesystem>
#include <optional>

#include "schema/status.h"
#include "viewer/model/comparison.h"

namespace gpurewind {

struct Size {
  int width;
  int height;
};

struct DisplayOptions {
  std::optional<Size> size;    // in pixels
  std::optional<float> scale;  // of text and lines
};

// Returns when the user closes the window.
Status ShowWindow(Comparison& comparison, const DisplayOptions& options);

// Needs no display and no OpenGL.
Status WriteScreenshot(Comparison& comparison, const DisplayOptions& options,
                       const std::filesystem::path& path);

}  // namespace gpurewind
