// A Jupyter kernel names each cell's file after a hash of its text. IPython knows its number.
#pragma once

#include "recorder/preload/python/objects.h"

namespace gpurewind::recorder::preload::python {

// Only where HoldsGil. False if the process is no IPython, and need not be asked again.
bool LearnCells(const Frame& innermost);

// 0 unless the file is a cell.
uint32_t CellNumberOf(std::string_view file);

}  // namespace gpurewind::recorder::preload::python
