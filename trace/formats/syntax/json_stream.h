// Reads the events of a JSON trace a piece of the file at a time, so that the file is never in
// memory whole, and simdjson is given many events at once.
#pragma once

#include <span>

#include "trace/formats/syntax/json_parser.h"
#include "trace/formats/syntax/text_source.h"

namespace gpurewind::inline trace::formats {

struct JsonVisitors {
  // For the elements that could be parsed together: those that the filter let through.
  JsonParser::Filter filter;
  std::function<Status(Value)> parsed_element;
  // For the other elements, and the members beside them, as JsonOutline::Walk gives them.
  JsonOutline::Visitor element;
  JsonOutline::Visitor member;
};

struct JsonEnding {
  size_t size = 0;  // of the whole text
  bool cut_off = false;
  int64_t skipped = 0;  // as JsonOutline counts them
};

// Visits what JsonOutline::Walk would, if the text is a bare array of objects, or an object in
// which keys[0] comes before all other `keys`. Empty if it is not, or on any error: JsonOutline,
// with the whole text before it, can say better what is wrong and where.
std::optional<JsonEnding> StreamJson(TextSource& source, std::span<const std::string_view> keys,
                                     const JsonVisitors& visitors);

}  // namespace gpurewind::inline trace::formats
