#include "trace/formats/syntax/broken_name.h"

#include <algorithm>

#include "trace/formats/syntax/input.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

constexpr std::string_view kFirstKey = R"("ph":)";
constexpr std::string_view kNameOpening = R"("name": ")";
constexpr size_t kMaxBeforeName = 128;
constexpr size_t kNowhere = std::string_view::npos;

// Steps over white space, and over the token if it is next.
bool Consume(std::string_view& text, std::string_view token) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  if (!text.starts_with(token)) return false;
  text.remove_prefix(token.size());
  return true;
}

// `text` follows an opening quote. Steps over the closing one.
bool ConsumeString(std::string_view& text) {
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] != '"') continue;
    text.remove_prefix(at + 1);
    return true;
  }
  return false;
}

// Whether the string is followed by another key, or by the event's end.
bool IsSound(std::string_view text) {
  if (!ConsumeString(text)) return false;
  const bool has_comma = Consume(text, ",");
  return Consume(text, "}") ||
         (has_comma && Consume(text, "\"") && ConsumeString(text) && Consume(text, ":"));
}

}  // namespace

std::optional<BrokenName> FindBrokenName(std::string_view text) {
  text = text.substr(0, kMaxString);
  std::string_view rest = text;
  if (!Consume(rest, "{") || !Consume(rest, kFirstKey)) return std::nullopt;
  const size_t key = text.substr(0, kMaxBeforeName).find(kNameOpening);
  if (key == kNowhere || text.substr(1, key).find_first_of("{}") != kNowhere) return std::nullopt;
  const size_t name = key + kNameOpening.size();
  if (IsSound(text.substr(name))) return std::nullopt;

  for (size_t quote = text.find('"', name); quote != kNowhere; quote = text.find('"', quote + 1)) {
    if (text.substr(quote).starts_with(kFirstKey)) {
      const size_t brace = text.find_last_not_of(kSpace, quote - 1);
      return text[brace] == '{' ? std::optional(BrokenName{.resume_at = brace}) : std::nullopt;
    }
    rest = text.substr(quote + 1);
    if (!Consume(rest, ",") || !Consume(rest, R"("pid":)")) continue;
    std::string mended(text.substr(0, name));
    for (const char c : text.substr(name, quote - name)) {
      if (c == '"' || c == '\\') mended += '\\';
      mended += c;
    }
    return BrokenName{mended + '"', quote + 1};
  }
  return std::nullopt;
}

}  // namespace gpurewind::inline trace::formats
