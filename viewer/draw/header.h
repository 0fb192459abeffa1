#pragma once

#include <optional>

#include "viewer/draw/painter.h"
#include "viewer/model/comparison.h"

namespace gpurewind {

float HeaderHeight(const Painter& painter, const Column& column, float width);

// Returns the choice of device, if the user has just made one.
std::optional<size_t> DrawHeader(const Painter& painter, const Column& column, const Box& box);

}  // namespace gpurewind
