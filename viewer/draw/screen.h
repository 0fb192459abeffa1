#pragma once

#include <optional>

#include "viewer/draw/panel.h"
#include "viewer/model/comparison.h"

namespace gpurewind {

// Lays the traces out side by side, and turns the mouse and keys into changes of the comparison.
// It knows nothing of windows or OpenGL.
class Screen {
 public:
  // Creates the Dear ImGui and ImPlot contexts. Hints for the mouse and keys need a user.
  Screen(Comparison& comparison, bool is_interactive);
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // Builds one frame's draw data.
  void BuildFrame(float scale);

 private:
  struct Layout;

  Layout Arrange(const Painter& painter) const;
  void HandleInput(const Layout& layout);
  void DrawColumn(const Painter& painter, const Layout& layout, size_t index, Overlay& overlay);

  Comparison& comparison_;
  bool is_interactive_;
  Fonts fonts_{};
  float scale_ = 0;
  bool is_dragging_ = false;
  std::optional<ImVec2> pointer_;           // unless a menu covers it
  std::optional<double> pointer_fraction_;  // of the time window
  float first_lane_ = 0;
};

}  // namespace gpurewind
