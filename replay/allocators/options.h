// The KEY:VALUE,KEY:VALUE lists that follow an allocator's name.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace gpurewind::replay {

struct Option {
  std::string key;
  std::string value;  // a [list] keeps its brackets and commas

  Result<bool> AsBool() const;
  Result<int64_t> AsInteger(int64_t smallest) const;
  Result<double> AsFraction() const;
  Result<int64_t> AsSize() const;
  Status Invalid(std::string_view expected) const;
};

// Fails on a key that is not among `known`, naming the nearest one that is.
Result<std::vector<Option>> ParseOptions(std::string_view text,
                                         std::span<const std::string_view> known);

// "; did you mean X?" if one of `known` is near `typed`, else a list of them all.
std::string SuggestOneOf(std::string_view typed, std::span<const std::string_view> known);

}  // namespace gpurewind::replay
