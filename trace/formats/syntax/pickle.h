// Reads Python's pickle protocols 2 to 5 as data. There is nothing here that could run code: an
// opcode that names a class or a function is an error.
#pragma once

#include "trace/formats/syntax/input.h"
#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats {

struct Pickle {
  // Tuples and sets are lists. If the file is cut off, the outermost container and the lists that
  // were being filled hold their whole items.
  Value root;
  bool cut_off = false;
  size_t stopped_at = 0;  // the offset of the last opcode, or of the first that is not whole
};

bool IsPickle(std::string_view bytes);

// The values point into the input's bytes and into the arena.
Result<Pickle> ParsePickle(const Input& input, Arena& arena);

}  // namespace gpurewind::inline trace::formats
