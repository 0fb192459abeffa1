#include "replay/formats/json_parser.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>

#include "replay/formats/input_limits.h"
#include "replay/trace/text.h"

namespace gpurewind::formats {
namespace {

namespace ondemand = simdjson::ondemand;
using simdjson::error_code;

constexpr std::string_view kSpace = " \n\r\t";

// `rest` follows a backslash.
bool IsEscape(std::string_view rest) {
  if (!rest.starts_with('u')) return rest.find_first_of("\"\\/bfnrt") == 0;
  const std::string_view code = rest.substr(1, 4);
  return code.size() == 4 &&
         code.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

// Copies the string that opens at `at`, and returns where its closing quote is.
size_t RepairString(std::string_view text, size_t at, std::string& out) {
  out += '"';
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') {
      out += '\\';
      out += IsEscape(text.substr(at + 1)) ? text[++at] : '\\';
    } else if (static_cast<uint8_t>(text[at]) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(text[at]));
    } else {
      out += text[at];
    }
  }
  out += '"';
  return at;
}

std::string Repaired(std::string_view bytes) {
  const std::string text = ValidUtf8(bytes);
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = RepairString(text, at, out);
      continue;
    }
    if (c == ',' || c == '}' || c == ']') {
      out.erase(out.find_last_not_of(kSpace) + 1);
      if (out.ends_with(':')) out += "null";
      if (out.ends_with(',') && c != ',') out.pop_back();
    }
    out += c;
  }
  return out;
}

std::optional<Value> ParseAtom(std::string_view token, Arena& arena) {
  token = token.substr(0, token.find_last_not_of(kSpace) + 1);
  const auto spells = [&](auto& number) {
    const auto [stop, error] = std::from_chars(token.data(), token.data() + token.size(), number);
    return stop == token.data() + token.size() && error == std::errc();
  };
  if (int64_t number = 0; spells(number)) return Value::Integer(number);
  if (uint64_t bits = 0; spells(bits)) return Value::Integer(static_cast<int64_t>(bits));
  // Takes inf and nan as well.
  if (double real = 0; spells(real)) return Value::Decimal(arena.Copy(token));
  if (token == "true" || token == "false") return Value::Bool(token == "true");
  if (token == "null") return Value();
  return std::nullopt;
}

}  // namespace

class JsonParser::Builder {
 public:
  error_code Parse(std::string_view text, Arena& arena, const Filter& filter, Value& out) {
    // In a list, a lone number or string needs no code of its own.
    padded_.assign("[").append(text).append("]").append(simdjson::SIMDJSON_PADDING, ' ');
    arena_ = &arena;
    pending_.clear();
    ondemand::document document;
    SIMDJSON_TRY(parser_.iterate(padded_.data(), text.size() + 2, padded_.size()).get(document));
    ondemand::value value;
    SIMDJSON_TRY(document.at(0).get(value));
    return Build(value, filter, 0, out);
  }

 private:
  error_code Build(ondemand::value& value, const Filter& filter, size_t depth, Value& out) {
    if (depth > kDeepestNesting) return simdjson::DEPTH_ERROR;
    const std::string_view token = value.raw_json_token();
    if (token.starts_with('{')) return BuildDict(value, filter, depth, out);
    if (token.starts_with('[')) return BuildList(value, depth, out);
    if (token.starts_with('"')) {
      std::string_view text;
      SIMDJSON_TRY(value.get_string(/*allow_replacement=*/true).get(text));
      out = Value::String(arena_->Copy(text));
      return simdjson::SUCCESS;
    }
    const std::optional<Value> atom = ParseAtom(token, *arena_);
    out = atom.value_or(Value());
    return atom ? simdjson::SUCCESS : simdjson::TAPE_ERROR;
  }

  error_code BuildDict(ondemand::value& value, const Filter& filter, size_t depth, Value& out) {
    const size_t first = pending_.size();
    ondemand::object object;
    SIMDJSON_TRY(value.get_object().get(object));
    for (auto next : object) {
      ondemand::field field;
      SIMDJSON_TRY(std::move(next).get(field));
      std::string_view key;
      SIMDJSON_TRY(field.unescaped_key(/*allow_replacement=*/true).get(key));
      Value member;
      SIMDJSON_TRY(Build(field.value(), {}, depth + 1, member));
      if (filter && !filter(key, member)) return simdjson::SUCCESS;
      pending_.push_back(Value::String(arena_->Copy(key)));
      pending_.push_back(member);
    }
    out = Value::Dict(TakeItems(first));
    return simdjson::SUCCESS;
  }

  error_code BuildList(ondemand::value& value, size_t depth, Value& out) {
    const size_t first = pending_.size();
    ondemand::array array;
    SIMDJSON_TRY(value.get_array().get(array));
    for (auto next : array) {
      ondemand::value item;
      SIMDJSON_TRY(next.get(item));
      Value element;
      SIMDJSON_TRY(Build(item, {}, depth + 1, element));
      pending_.push_back(element);
    }
    out = Value::List(TakeItems(first));
    return simdjson::SUCCESS;
  }

  Value::Items* TakeItems(size_t first) {
    Value::Items* items = arena_->NewItems(std::span(pending_).subspan(first));
    pending_.resize(first);
    return items;
  }

  ondemand::parser parser_;
  std::string padded_;
  std::vector<Value> pending_;  // the items of every open container
  Arena* arena_ = nullptr;
};

JsonParser::JsonParser(const Input& input) : input_(input), builder_(std::make_unique<Builder>()) {}

JsonParser::~JsonParser() = default;

Result<Value> JsonParser::Parse(const JsonPiece& piece, Arena& arena, const Filter& filter) {
  Value value;
  if (builder_->Parse(piece.text, arena, filter, value) == simdjson::SUCCESS) return value;
  const error_code error = builder_->Parse(Repaired(piece.text), arena, filter, value);
  if (error == simdjson::SUCCESS) return value;
  return input_.ErrorAtLine(
      piece.offset,
      fmt::format("invalid JSON in the value that starts here: {}",
                  error == simdjson::TAPE_ERROR ? "a misspelt value, or a missing comma or colon"
                                                : simdjson::error_message(error)));
}

}  // namespace gpurewind::formats
