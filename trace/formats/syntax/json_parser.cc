#include "trace/formats/syntax/json_parser.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

namespace ondemand = simdjson::ondemand;
using simdjson::error_code;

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

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Digits, with or without a fraction, as nearly all numbers are. Null for anything else.
[[gnu::always_inline]] inline Value PlainNumber(std::string_view token) {
  constexpr size_t kSafeDigits = 18;
  uint64_t number = 0;
  size_t at = 0;
  for (; at < token.size() && IsDigit(token[at]); ++at) number = number * 10 + (token[at] - '0');
  if (at == 0 || at > kSafeDigits) return {};
  if (at == token.size()) return Value::Integer(static_cast<int64_t>(number));
  const std::string_view fraction = token.substr(at + 1);
  const bool is_decimal = token[at] == '.' && !fraction.empty() && fraction.size() <= kSafeDigits &&
                          std::ranges::all_of(fraction, IsDigit);
  return is_decimal ? Value::Decimal(token) : Value();
}

// A decimal points into the token.
std::optional<Value> ParseAtom(std::string_view token) {
  while (!token.empty() && IsSpace(token.back())) token.remove_suffix(1);
  if (const Value number = PlainNumber(token); !number.is_null()) return number;
  const auto spells = [&](auto& number) {
    const auto [stop, error] = std::from_chars(token.data(), token.data() + token.size(), number);
    return stop == token.data() + token.size() && error == std::errc();
  };
  if (int64_t number = 0; spells(number)) return Value::Integer(number);
  if (uint64_t bits = 0; spells(bits)) return Value::Integer(static_cast<int64_t>(bits));
  // Takes inf and nan as well.
  if (double real = 0; spells(real)) return Value::Decimal(token);
  if (token == "true" || token == "false") return Value::Bool(token == "true");
  if (token == "null") return Value();
  return std::nullopt;
}

}  // namespace

class JsonParser::Builder {
 public:
  error_code Parse(std::string_view text, Arena& arena, const Filter& filter, Value& out) {
    ondemand::document document;
    // In a list, a lone number or string needs no code of its own.
    padded_.assign("[").append(text).append("]").append(kPadding, ' ');
    SIMDJSON_TRY(Begin({padded_.data(), text.size() + 2}, arena, document));
    is_lasting_ = true;
    ondemand::value value;
    SIMDJSON_TRY(document.at(0).get(value));
    return Build(value, filter, 0, out);
  }

  Result<bool> ParseEach(std::string_view list, size_t& visited, const Filter& filter,
                         const std::function<Status(Value)>& visit) {
    ondemand::document document;
    ondemand::array array;
    if (Begin(list, own_arena_, document) || document.get_array().get(array)) return false;
    is_lasting_ = false;
    size_t seen = 0;
    for (auto next : array) {
      ondemand::value value;
      if (next.get(value)) return false;
      if (seen++ < visited) continue;
      own_arena_.Clear();
      Value object;
      if (BuildDict(value, filter, 0, object)) return false;
      ++visited;
      if (!object.is_null()) RETURN_IF_ERROR(visit(object));
    }
    return document.at_end();
  }

 private:
  error_code Begin(std::string_view text, Arena& arena, ondemand::document& document) {
    static_assert(kPadding >= simdjson::SIMDJSON_PADDING);
    has_escapes_ = text.find('\\') != std::string_view::npos;
    arena_ = &arena;
    pending_.clear();
    return parser_.iterate(text.data(), text.size(), text.size() + kPadding).get(document);
  }

  std::string_view Keep(std::string_view text) { return is_lasting_ ? arena_->Copy(text) : text; }

  // Plain strings and numbers, which nearly all values are, stay in registers.
  [[gnu::always_inline]] error_code Build(ondemand::value& value, const Filter& filter,
                                          size_t depth, Value& out) {
    if (depth > kMaxNesting) return simdjson::DEPTH_ERROR;
    const std::string_view token = value.raw_json_token();
    if (!is_lasting_) {
      if (!has_escapes_ && token.starts_with('"')) {
        out = Value::String(token.substr(1, token.rfind('"') - 1));
        return value.get_raw_json_string().error();
      }
      out = PlainNumber(token);
      if (!out.is_null()) return simdjson::SUCCESS;
    }
    Value other;
    const error_code error = BuildAny(value, token, filter, depth, other);
    out = other;
    return error;
  }

  [[gnu::noinline]] error_code BuildAny(ondemand::value& value, std::string_view token,
                                        const Filter& filter, size_t depth, Value& out) {
    if (token.starts_with('{')) return BuildDict(value, filter, depth, out);
    if (token.starts_with('[')) return BuildList(value, depth, out);
    if (token.starts_with('"')) {
      std::string_view text;
      SIMDJSON_TRY(value.get_string(/*allow_replacement=*/true).get(text));
      out = Value::String(Keep(text));
      return simdjson::SUCCESS;
    }
    const std::optional<Value> atom = ParseAtom(token);
    out = atom.value_or(Value());
    if (out.type() == Value::Type::kDecimal) out = Value::Decimal(Keep(out.digits()));
    return atom ? simdjson::SUCCESS : simdjson::TAPE_ERROR;
  }

  error_code BuildDict(ondemand::value& value, const Filter& filter, size_t depth, Value& out) {
    const size_t first = pending_.size();
    ondemand::object object;
    SIMDJSON_TRY(value.get_object().get(object));
    Interest interest = Interest::kMore;
    for (auto next : object) {
      ondemand::field field;
      SIMDJSON_TRY(std::move(next).get(field));
      // Stepping over the members shows that the object ends where it seems to.
      if (interest != Interest::kMore) continue;
      std::string_view key = field.escaped_key();
      if (has_escapes_) SIMDJSON_TRY(field.unescaped_key(/*allow_replacement=*/true).get(key));
      Value member;
      SIMDJSON_TRY(Build(field.value(), no_filter_, depth + 1, member));
      if (filter) interest = filter(key, member, pending_.size() == first);
      if (interest == Interest::kNone && is_lasting_) return simdjson::SUCCESS;
      pending_.push_back(Value::String(Keep(key)));
      pending_.push_back(member);
    }
    if (interest != Interest::kNone) out = Value::Dict(TakeItems(first));
    pending_.resize(first);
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
      SIMDJSON_TRY(Build(item, no_filter_, depth + 1, element));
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

  const Filter no_filter_;
  ondemand::parser parser_;
  std::string padded_;
  std::vector<Value> pending_;  // the items of every open container
  Arena* arena_ = nullptr;
  Arena own_arena_;
  bool has_escapes_ = false;
  bool is_lasting_ = false;  // whether values must outlive the text
};

JsonParser::JsonParser(const Input& input) : input_(input), builder_(std::make_unique<Builder>()) {}

JsonParser::~JsonParser() = default;

Result<bool> JsonParser::ParseEach(std::string_view list, size_t& visited, const Filter& filter,
                                   const std::function<Status(Value)>& visit) {
  return builder_->ParseEach(list, visited, filter, visit);
}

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

}  // namespace gpurewind::inline trace::formats
