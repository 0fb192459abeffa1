#include "trace/formats/syntax/json_outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "trace/formats/syntax/broken_name.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

bool EndsValue(char c) { return c == ',' || c == ':' || c == '}' || c == ']' || IsSpace(c); }

constexpr std::array<bool, 256> kOpensOrCloses = [] {
  std::array<bool, 256> table{};
  for (const char c : std::string_view("\"{}[]")) table[c] = true;
  return table;
}();

}  // namespace

JsonOutline::JsonOutline(const Input& input)
    : input_(input), text_(WithoutTrailingZeros(input.bytes)) {}

Result<std::string_view> JsonOutline::FirstKeyAmong(std::span<const std::string_view> keys) {
  if (!More() || text_[at_++] != '{') return std::string_view();
  for (bool first = true;; first = false) {
    ASSIGN_OR_RETURN(const bool more, NextItem('}', first));
    if (!more) return std::string_view();
    ASSIGN_OR_RETURN(const std::string_view key, Key());
    if (std::ranges::find(keys, key) != keys.end()) return key;
    RETURN_IF_ERROR(VisitValue(key, [](const JsonPiece&) { return Status(); }));
  }
}

Status JsonOutline::Walk(std::string_view array_key, const Visitor& element,
                         const Visitor& member) {
  if (!More()) return {};
  if (text_[at_] == '[') {
    RETURN_IF_ERROR(WalkArray({}, element));
  } else {
    if (text_[at_] != '{') return Unexpected("{ or [");
    ++at_;
    for (bool first = true;; first = false) {
      ASSIGN_OR_RETURN(const bool more, NextItem('}', first));
      if (!more) break;
      ASSIGN_OR_RETURN(const std::string_view key, Key());
      if (!More()) break;
      if (key == array_key && text_[at_] != '[') return Unexpected("a list");
      RETURN_IF_ERROR(key == array_key ? WalkArray(key, element) : VisitValue(key, member));
    }
  }
  while (at_ < text_.size() && IsSpace(text_[at_])) ++at_;
  return at_ < text_.size() ? Unexpected("the end of the file") : Status();
}

bool JsonOutline::More() {
  while (at_ < text_.size() && IsSpace(text_[at_])) ++at_;
  cut_off_ |= at_ == text_.size();
  return !cut_off_;
}

Result<bool> JsonOutline::NextItem(char closer, bool first) {
  if (!More()) return false;
  if (!first && text_[at_] != closer) {
    if (text_[at_] != ',') return Unexpected(fmt::format("a comma or {}", closer));
    ++at_;
    if (!More()) return false;
  }
  if (text_[at_] != closer) return true;
  ++at_;
  return false;
}

Result<std::string_view> JsonOutline::Key() {
  if (text_[at_] != '"') return Unexpected("a key in quotes");
  const size_t start = at_ + 1;
  RETURN_IF_ERROR(SkipString());
  if (cut_off_) return std::string_view();
  const std::string_view key = text_.substr(start, at_ - 1 - start);
  if (More()) {
    if (text_[at_] != ':') return Unexpected("a colon");
    ++at_;
  }
  return key;
}

Status JsonOutline::WalkArray(std::string_view key, const Visitor& element) {
  ++at_;
  for (bool first = true;; first = false) {
    ASSIGN_OR_RETURN(const bool more, NextItem(']', first));
    if (!more) return {};
    RETURN_IF_ERROR(VisitElement(key, element));
  }
}

Status JsonOutline::VisitElement(std::string_view key, const Visitor& visit) {
  std::optional<BrokenName> broken = FindBrokenName(text_.substr(at_));
  for (; broken && broken->mended.empty(); broken = FindBrokenName(text_.substr(at_))) {
    ++skipped_;
    at_ += broken->resume_at;
  }
  if (!broken) return VisitValue(key, visit);
  const size_t start = at_;
  const size_t tail = at_ += broken->resume_at;
  RETURN_IF_ERROR(SkipContainer(/*is_inside_object=*/true));
  RETURN_IF_ERROR(CheckLength(start));
  if (cut_off_) return {};
  return visit({key, broken->mended.append(text_.substr(tail, at_ - tail)), start});
}

Status JsonOutline::CheckLength(size_t start) const {
  if (at_ - start <= kMaxJsonValue) return {};
  return input_.ErrorAtLine(
      start, fmt::format("one value is longer than the limit of {} MiB", kMaxJsonValue >> 20));
}

Status JsonOutline::VisitValue(std::string_view key, const Visitor& visit) {
  if (!More()) return {};
  const size_t start = at_;
  if (text_[at_] == '"') {
    RETURN_IF_ERROR(SkipString());
  } else if (text_[at_] == '{' || text_[at_] == '[') {
    RETURN_IF_ERROR(SkipContainer());
  } else {
    while (at_ < text_.size() && !EndsValue(text_[at_])) ++at_;
    if (at_ == start) return Unexpected("a value");
    cut_off_ |= at_ == text_.size();
  }
  RETURN_IF_ERROR(CheckLength(start));
  return cut_off_ ? Status() : visit({key, text_.substr(start, at_ - start), start});
}

Status JsonOutline::SkipString() {
  const size_t start = at_;
  const std::string_view window = text_.substr(0, start + kMaxString + 2);
  size_t quote = start;
  for (bool escaped = true; escaped;) {
    quote = window.find('"', quote + 1);
    if (quote == std::string_view::npos) {
      if (window.size() < text_.size()) {
        return input_.ErrorAtLine(
            start, fmt::format("a string is longer than the limit of {} MiB", kMaxString >> 20));
      }
      at_ = text_.size();
      cut_off_ = true;
      return {};
    }
    escaped = false;
    for (size_t i = quote - 1; text_[i] == '\\'; --i) escaped = !escaped;
  }
  at_ = quote + 1;
  // Otherwise one lost quote would turn the rest inside out, and pass for a cut.
  if (at_ < text_.size() && !EndsValue(text_[at_])) return Unexpected("punctuation after a string");
  return {};
}

Status JsonOutline::SkipContainer(bool is_inside_object) {
  std::array<char, kMaxNesting> closers;
  size_t depth = 0;
  if (is_inside_object) closers[depth++] = '}';
  do {
    size_t next = at_;
    while (next < text_.size() && !kOpensOrCloses[static_cast<uint8_t>(text_[next])]) ++next;
    at_ = next;
    if (!More()) return {};
    const char c = text_[at_];
    if (c == '"') {
      RETURN_IF_ERROR(SkipString());
      continue;
    }
    if (c == '{' || c == '[') {
      if (depth == closers.size()) {
        return input_.ErrorAtLine(
            at_, fmt::format("nested deeper than the limit of {} levels", kMaxNesting));
      }
      // In an object every value follows a colon. Without this, one lost brace would make all
      // later events members of the first, which would pass for a cut.
      if (depth > 0 && closers[depth - 1] == '}' &&
          text_[text_.find_last_not_of(kSpace, at_ - 1)] != ':') {
        return Unexpected("a key in quotes");
      }
      closers[depth++] = c == '{' ? '}' : ']';
    } else if (c != closers[--depth]) {
      return Unexpected(std::string_view(&closers[depth], 1));
    }
    ++at_;
  } while (depth > 0);
  return {};
}

Status JsonOutline::Unexpected(std::string_view expected) const {
  return input_.ErrorAtLine(at_, fmt::format("invalid JSON: expected {}, found {}", expected,
                                             Quoted(text_.substr(at_, 12))));
}

}  // namespace gpurewind::inline trace::formats
