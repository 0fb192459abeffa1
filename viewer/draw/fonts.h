#pragma once

struct ImFont;

namespace gpurewind::viewer {

struct Fonts {
  ImFont* regular;
  ImFont* strong;
};

// Adds the fonts that are built into the program to the current Dear ImGui context.
Fonts LoadFonts();

}  // namespace gpurewind::viewer
