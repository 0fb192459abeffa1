#pragma once

#include <memory>
#include <vector>

#include "viewer/draw/controls.h"

namespace gpurewind::viewer {

// The memory map at the cursor, and who holds what. It keeps both laid out between frames.
class MemoryTab {
 public:
  void Draw(const Scene& scene);

 private:
  void DrawMap(const Scene& scene);
  void DrawOwners(const Scene& scene);

  std::shared_ptr<const MemoryMap> map_;
  int pixels_ = 0;
  std::vector<MapCell> cells_;
  std::vector<size_t> order_;
};

std::string TextOfMemoryTab(const Column& column);

}  // namespace gpurewind::viewer
