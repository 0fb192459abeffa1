#pragma once

#include "viewer/draw/side_panel.h"
#include "viewer/draw/timeline_view.h"

namespace gpurewind::viewer {

// Lays out all that is shown, and turns the mouse and keys into changes of the workspace. It knows
// nothing of windows or OpenGL.
class Screen {
 public:
  // Creates the Dear ImGui and ImPlot contexts. A picture has no use for a toolbar.
  Screen(Workspace& workspace, Controls controls, bool is_interactive);
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // Builds one frame's draw data.
  void BuildFrame(float scale);

 private:
  void DrawTraces(const Scene& scene, Box area);

  Workspace& workspace_;
  Controls controls_;
  bool is_interactive_;
  Fonts fonts_{};
  std::pair<float, bool> styled_for_;  // a scale, and whether dark
  TimelineView timelines_;
  SidePanel side_;
};

}  // namespace gpurewind::viewer
