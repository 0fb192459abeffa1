// The tabs beside the timeline, which are about the active column.
#pragma once

#include "viewer/draw/controls.h"
#include "viewer/draw/memory_tab.h"

namespace gpurewind::viewer {

// The user's choice, or else what best explains the trace.
Tab CurrentTab(const Scene& scene);
bool ShowsSide(const Scene& scene);

// What Ctrl+C copies from the current tab.
std::string TextOfTab(const Scene& scene);

class SidePanel {
 public:
  void Draw(const Scene& scene, const Box& box);

 private:
  MemoryTab memory_;
};

}  // namespace gpurewind::viewer
