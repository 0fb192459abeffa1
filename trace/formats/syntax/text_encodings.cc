#include "trace/formats/syntax/text_encodings.h"

#include <array>

namespace gpurewind::formats {
namespace {

constexpr std::array<int8_t, 256> kBase64Digits = [] {
  constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int8_t, 256> digits{};
  digits.fill(-1);
  for (size_t i = 0; i < kAlphabet.size(); ++i) digits[kAlphabet[i]] = static_cast<int8_t>(i);
  return digits;
}();

void AppendUtf8(uint32_t code, std::string& out) {
  constexpr uint8_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  out += static_cast<char>(kLeads[more] | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

// Just after the quote that opens the value of the key "base64".
size_t FindBase64(std::string_view page, size_t from) {
  constexpr std::string_view kKey = "base64";
  for (size_t at = page.find(kKey, from); at != std::string_view::npos;
       at = page.find(kKey, at + 1)) {
    std::string punctuation;
    size_t next = at + kKey.size();
    for (; next < page.size() && punctuation.size() < 3; ++next) {
      const char c = page[next] == '\'' ? '"' : page[next];
      if (c != ' ' && c != '\t' && c != '\r' && c != '\n') punctuation += c;
      if (punctuation == "\":\"" || punctuation == ":\"") return next + 1;
    }
  }
  return std::string_view::npos;
}

}  // namespace

std::optional<std::string> FromUtf16(std::string_view bytes) {
  const bool is_big_endian = bytes.starts_with("\xFE\xFF");
  if (!is_big_endian && !bytes.starts_with("\xFF\xFE")) return std::nullopt;
  const auto unit = [&](size_t at) -> uint32_t {
    if (at + 1 >= bytes.size()) return 0;
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return is_big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    AppendUtf8(code, text);
  }
  return text;
}

Result<std::string> PickleInPage(const Input& page) {
  const std::string_view text = WithoutTrailingZeros(page.bytes);
  std::string pickle;
  uint32_t bits = 0;
  int bit_count = 0;
  size_t at = FindBase64(text, 0);
  for (; at < text.size() && text[at] != '"' && text[at] != '\''; ++at) {
    const int8_t digit = kBase64Digits[static_cast<uint8_t>(text[at])];
    if (digit < 0) {
      if (text[at] == '=' || text[at] == '\r' || text[at] == '\n') continue;
      return page.ErrorAtLine(at, "the snapshot in this page is not valid base64");
    }
    bits = bits << 6 | digit;
    bit_count += 6;
    if (bit_count >= 8) {
      bit_count -= 8;
      pickle += static_cast<char>(bits >> bit_count);
    }
  }
  if (const size_t second = FindBase64(text, at); second != std::string_view::npos) {
    return page.ErrorAtLine(second,
                            "the page embeds a second snapshot; give their pickles instead");
  }
  return pickle;
}

}  // namespace gpurewind::formats
