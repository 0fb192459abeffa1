#pragma once

#include <functional>
#include <memory>

#include "trace/formats/syntax/json_outline.h"
#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats {

// Turns a piece of a JSON file into a Value. It also takes what real writers produce against the
// standard: invalid UTF-8, raw control characters and stray backslashes in strings, trailing
// commas, a key with no value, and inf or nan.
class JsonParser {
 public:
  enum class Interest {
    kNone,    // in the whole object
    kEnough,  // in the members so far
    kMore,
  };
  // Sees each member of the outermost object.
  using Filter = std::function<Interest(std::string_view key, Value value, bool is_first)>;

  explicit JsonParser(const Input& input);
  ~JsonParser();

  // Null if the filter turned it down.
  Result<Value> Parse(const JsonPiece& piece, Arena& arena, const Filter& filter = {});

  // Much quicker, for a list of well-formed objects, with kPadding bytes of any kind after it.
  // Passes over the first `visited`, counts the others there, and visits those that the filter lets
  // through. False if it had to stop.
  static constexpr size_t kPadding = 64;
  Result<bool> ParseEach(std::string_view list, size_t& visited, const Filter& filter,
                         const std::function<Status(Value)>& visit);

 private:
  class Builder;

  const Input& input_;
  std::unique_ptr<Builder> builder_;
};

}  // namespace gpurewind::inline trace::formats
