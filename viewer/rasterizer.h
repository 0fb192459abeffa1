// Draws Dear ImGui's triangles on the CPU, so that a screenshot needs no display and no OpenGL
// driver. Login nodes and containers seldom have either.
#pragma once

#include <cstdint>
#include <vector>

struct ImDrawData;

namespace gpurewind::viewer {

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;  // rows from the top
};

// Call before the first frame of a context that Rasterize will draw.
void DeclareRasterizer();

// Follows OpenGL's rules: samples at pixel centres, bilinear textures, and one owner for each edge.
Image Rasterize(const ImDrawData& frame);

}  // namespace gpurewind::viewer
