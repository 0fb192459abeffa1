#pragma once

#include <filesystem>
#include <vector>

#include "viewer/draw/palette.h"

namespace gpurewind::viewer {

// The pixels of one colour. `right` and `bottom` are just past them.
struct Patch {
  int pixels = 0;
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;

  int width() const { return right - left; }
  int height() const { return bottom - top; }
};

struct Picture {
  int width = 0;
  int height = 0;
  std::vector<Color> pixels;

  // Each throws if the file is not what it should be.
  static Picture FromPng(const std::filesystem::path& path);
  static Picture FromXvfb(const std::filesystem::path& frame_buffer);

  Picture Crop(int left, int top, int right, int bottom) const;
  Patch Find(Color color) const;
  // The x with the most pixels of the colour, such as a vertical line's; -1 if there are few.
  int FindLine(Color color) const;

  bool operator==(const Picture&) const = default;
};

}  // namespace gpurewind::viewer
