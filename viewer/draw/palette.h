// Hues follow Okabe and Ito's and Paul Tol's colour-blind-safe sets. Layers that touch also differ
// in lightness, and no verdict is told by colour alone.
#pragma once

#include <array>
#include <cstdint>

namespace gpurewind {

// Red in the lowest byte and opacity in the highest, as Dear ImGui and OpenGL have it.
using Color = uint32_t;

constexpr Color Rgb(uint32_t hex) {
  return 0xFF000000 | (hex & 0xFF) << 16 | (hex & 0xFF00) | hex >> 16;
}

constexpr Color Faded(Color color, float opacity) {
  return (color & 0xFFFFFF) | static_cast<uint32_t>(opacity * 255) << 24;
}

struct Palette {
  Color page = Rgb(0xF3F4F6);
  Color panel = Rgb(0xFFFFFF);
  Color border = Rgb(0xCDD2D9);
  Color grid = Rgb(0xE9EBEF);
  Color ink = Rgb(0x1B2028);
  Color muted = Rgb(0x5B6472);
  Color bad = Rgb(0xB2182B);
  Color good = Rgb(0x00705A);
  Color caution = Rgb(0x8A5A00);

  Color in_flight = Rgb(0xD9D4F0);
  Color in_flight_edge = Rgb(0xA79DD8);
  std::array<Color, 5> streams = {Rgb(0x332288), Rgb(0x009E73), Rgb(0xCC79A7), Rgb(0x56B4E9),
                                  Rgb(0x999933)};
  Color other_streams = Rgb(0x8A8F98);

  Color live = Rgb(0x2F86BE);
  Color live_edge = Rgb(0x0B5C91);
  Color awaiting = Rgb(0xF2B233);
  Color awaiting_edge = Rgb(0xC98A00);
  Color cached = Rgb(0xD8DEE6);
  Color cached_edge = Rgb(0x9AA5B3);

  // By Work.
  std::array<Color, 5> work = {Rgb(0x4F5FA8), Rgb(0x1E8C78), Rgb(0x857A1E), Rgb(0xAA4499),
                               Rgb(0x6B7280)};
};

inline constexpr Palette kPalette;

}  // namespace gpurewind
