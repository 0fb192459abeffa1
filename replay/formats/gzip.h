#pragma once

#include <string>
#include <string_view>

#include "replay/formats/input.h"

namespace gpurewind::formats {

inline constexpr std::string_view kGzipMagic = "\x1f\x8b";

struct Decompressed {
  std::string bytes;
  bool cut_off = false;
};

// Reads every member. A stream that ends early gives what it holds.
Result<Decompressed> Gunzip(const Input& input);

}  // namespace gpurewind::formats
