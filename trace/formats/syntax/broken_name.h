// Kineto writes an event's name as it is, even if it holds quotes. What follows the name is fixed,
// which shows where it ends.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpurewind::inline trace::formats {

struct BrokenName {
  // The event up to the name's closing quote, as valid JSON. Empty if the name has no clear end.
  std::string mended;
  // The offset after that quote; if there is none, that of the next event.
  size_t resume_at = 0;
};

// `text` runs from an event's opening brace to the end of the file. Empty if the name is sound, or
// the event is not laid out as Kineto's are.
std::optional<BrokenName> FindBrokenName(std::string_view text);

}  // namespace gpurewind::inline trace::formats
