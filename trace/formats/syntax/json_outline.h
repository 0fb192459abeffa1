// Trace files are one long array of small events, and are often cut off or slightly malformed.
// simdjson wants a whole, valid document under 4 GiB, so this finds where each event begins and
// ends, and simdjson is given one at a time.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "trace/formats/syntax/input.h"

namespace gpurewind::inline trace::formats {

inline bool IsSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

struct JsonPiece {
  std::string_view key;  // of the top-level member; empty in a bare array
  std::string_view text;
  size_t offset;
};

// Follows a file that is an object, or a bare array. Trailing commas are accepted.
class JsonOutline {
 public:
  using Visitor = std::function<Status(const JsonPiece&)>;

  explicit JsonOutline(const Input& input);

  // The first top-level key that is among `keys`; empty if none is, or the file is an array.
  Result<std::string_view> FirstKeyAmong(std::span<const std::string_view> keys);

  // Visits each whole element of the bare array or of the member `array_key`, and each other
  // member.
  Status Walk(std::string_view array_key, const Visitor& element, const Visitor& member);

  size_t offset() const { return at_; }
  bool cut_off() const { return cut_off_; }
  // How many elements were not visited, because their name has no clear end.
  int64_t skipped() const { return skipped_; }

 private:
  // Skips white space. At the end of the file, notes the cut and returns false.
  bool More();
  // Steps to the container's next item; false after its end, or the file's.
  Result<bool> NextItem(char closer, bool first);
  Result<std::string_view> Key();
  Status WalkArray(std::string_view key, const Visitor& element);
  Status VisitElement(std::string_view key, const Visitor& visit);
  Status VisitValue(std::string_view key, const Visitor& visit);
  Status CheckLength(size_t start) const;
  Status SkipString();
  Status SkipContainer(bool is_inside_object = false);
  Status Unexpected(std::string_view expected) const;

  const Input& input_;
  std::string_view text_;
  size_t at_ = 0;
  int64_t skipped_ = 0;
  bool cut_off_ = false;
};

}  // namespace gpurewind::inline trace::formats
