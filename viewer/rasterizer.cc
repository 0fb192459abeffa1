#include "viewer/rasterizer.h"

#include <imgui.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace gpurewind::viewer {
namespace {

// Whole numbers make neighbouring triangles agree exactly about the edge that they share.
constexpr int64_t kSubpixels = 256;
// Keeps the product of two coordinates within 63 bits.
constexpr float kFarthestPixel = 4e6F;

using Rgba = std::array<float, 4>;  // each from 0 to 1
using Triangle = std::array<ImDrawVert, 3>;

struct Point {
  int64_t x, y;
};

struct PixelBox {
  int64_t left, top, right, bottom;  // in pixels; the last two are outside
};

int64_t Snap(float pixels) {
  return std::llround(std::clamp(pixels, -kFarthestPixel, kFarthestPixel) * kSubpixels);
}

// Twice the signed area of the triangle.
int64_t Cross(Point from, Point to, Point point) {
  return (to.x - from.x) * (point.y - from.y) - (to.y - from.y) * (point.x - from.x);
}

// A centre that lies on an edge belongs to the triangle below it, or to its right.
bool OwnsEdge(Point from, Point to) { return from.y == to.y ? to.x > from.x : to.y < from.y; }

void AddScaled(Rgba& sum, ImU32 color, float weight) {
  for (int i = 0; i < 4; ++i) sum[i] += static_cast<float>(color >> (8 * i) & 0xFF) * weight / 255;
}

Rgba Sample(ImTextureData& texture, ImVec2 uv) {
  const float x = uv.x * static_cast<float>(texture.Width) - 0.5F;
  const float y = uv.y * static_cast<float>(texture.Height) - 0.5F;
  Rgba sum{};
  for (const float row : {std::floor(y), std::floor(y) + 1}) {
    for (const float column : {std::floor(x), std::floor(x) + 1}) {
      const void* texel =
          texture.GetPixelsAt(std::clamp(static_cast<int>(column), 0, texture.Width - 1),
                              std::clamp(static_cast<int>(row), 0, texture.Height - 1));
      AddScaled(sum, *static_cast<const ImU32*>(texel),
                (1 - std::abs(x - column)) * (1 - std::abs(y - row)));
    }
  }
  return sum;
}

Rgba Shade(const Triangle& corners, const std::array<float, 3>& weights, ImTextureData& texture) {
  Rgba color{};
  ImVec2 uv;
  for (int i = 0; i < 3; ++i) {
    AddScaled(color, corners[i].col, weights[i]);
    uv = {uv.x + corners[i].uv.x * weights[i], uv.y + corners[i].uv.y * weights[i]};
  }
  const Rgba texel = Sample(texture, uv);
  for (int i = 0; i < 4; ++i) color[i] *= texel[i];
  return color;
}

bool IsOneColor(const Triangle& corners) {
  return std::ranges::all_of(corners, [&](const ImDrawVert& corner) {
    return corner.col == corners[0].col && corner.uv.x == corners[0].uv.x &&
           corner.uv.y == corners[0].uv.y;
  });
}

void Blend(const Rgba& color, uint8_t* pixel) {
  for (int i = 0; i < 3; ++i) {
    const float under = static_cast<float>(pixel[i]) * (1 - color[3]);
    pixel[i] =
        static_cast<uint8_t>(std::lrint(std::min(255.0F, 255 * color[i] * color[3] + under)));
  }
}

void Fill(Triangle corners, PixelBox clip, ImTextureData& texture, Image& image) {
  std::array<Point, 3> at{};
  for (int i = 0; i < 3; ++i) at[i] = {Snap(corners[i].pos.x), Snap(corners[i].pos.y)};
  if (Cross(at[0], at[1], at[2]) < 0) {
    std::swap(at[1], at[2]);
    std::swap(corners[1], corners[2]);
  }
  const auto area = static_cast<float>(Cross(at[0], at[1], at[2]));
  if (area == 0) return;

  const auto [left, right] = std::minmax({at[0].x, at[1].x, at[2].x});
  const auto [top, bottom] = std::minmax({at[0].y, at[1].y, at[2].y});
  clip = {std::max(clip.left, left / kSubpixels), std::max(clip.top, top / kSubpixels),
          std::min(clip.right, right / kSubpixels + 1),
          std::min(clip.bottom, bottom / kSubpixels + 1)};
  const bool one_color = IsOneColor(corners);
  const Rgba first_color = Shade(corners, {1, 0, 0}, texture);

  for (int64_t y = clip.top; y < clip.bottom; ++y) {
    for (int64_t x = clip.left; x < clip.right; ++x) {
      const Point centre{x * kSubpixels + kSubpixels / 2, y * kSubpixels + kSubpixels / 2};
      std::array<float, 3> weights{};
      bool inside = true;
      for (int i = 0; i < 3 && inside; ++i) {
        const Point from = at[(i + 1) % 3];
        const Point to = at[(i + 2) % 3];
        const int64_t side = Cross(from, to, centre);
        inside = side > 0 || (side == 0 && OwnsEdge(from, to));
        weights[i] = static_cast<float>(side) / area;
      }
      if (!inside) continue;
      Blend(one_color ? first_color : Shade(corners, weights, texture),
            &image.rgb[3 * (y * image.width + x)]);
    }
  }
}

PixelBox ClipBox(const ImVec4& rectangle, const Image& image) {
  const auto within = [](float value, int limit) {
    return static_cast<int64_t>(std::clamp(value, 0.0F, static_cast<float>(limit)));
  };
  return {within(rectangle.x, image.width), within(rectangle.y, image.height),
          within(rectangle.z, image.width), within(rectangle.w, image.height)};
}

}  // namespace

void DeclareRasterizer() {
  ImGui::GetIO().BackendFlags |=
      ImGuiBackendFlags_RendererHasTextures | ImGuiBackendFlags_RendererHasVtxOffset;
}

Image Rasterize(const ImDrawData& frame) {
  Image image{static_cast<int>(frame.DisplaySize.x), static_cast<int>(frame.DisplaySize.y)};
  image.rgb.resize(size_t{3} * image.width * image.height);
  for (const ImDrawList* list : frame.CmdLists) {
    for (const ImDrawCmd& command : list->CmdBuffer) {
      // Textures are read where Dear ImGui keeps them, so none is ever uploaded.
      ImTextureData* texture = command.TexRef._TexData;
      if (texture == nullptr) continue;
      const PixelBox clip = ClipBox(command.ClipRect, image);
      const ImDrawVert* vertices = list->VtxBuffer.Data + command.VtxOffset;
      const ImDrawIdx* indices = list->IdxBuffer.Data + command.IdxOffset;
      for (unsigned i = 0; i + 2 < command.ElemCount; i += 3) {
        Fill({vertices[indices[i]], vertices[indices[i + 1]], vertices[indices[i + 2]]}, clip,
             *texture, image);
      }
    }
  }
  return image;
}

}  // namespace gpurewind::viewer
