#include "trace/formats/syntax/text_encodings.h"

#include <simdutf.h>

#include <cstring>

namespace gpurewind::inline trace::formats {
namespace {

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
  std::u16string units(bytes.size() / 2 - 1, u'\0');
  std::memcpy(units.data(), bytes.data() + 2, 2 * units.size());
  if (is_big_endian) simdutf::change_endianness_utf16(units.data(), units.size(), units.data());
  simdutf::to_well_formed_utf16(units.data(), units.size(), units.data());
  std::string text(simdutf::utf8_length_from_utf16(units.data(), units.size()), '\0');
  text.resize(simdutf::convert_valid_utf16_to_utf8(units.data(), units.size(), text.data()));
  return text;
}

Result<std::string> PickleInPage(const Input& page) {
  const std::string_view text = WithoutTrailingZeros(page.bytes);
  const size_t start = std::min(FindBase64(text, 0), text.size());
  const size_t at = std::min(text.find_first_of("\"'", start), text.size());
  const std::string_view digits = text.substr(start, at - start);
  std::string pickle(simdutf::maximal_binary_length_from_base64(digits.data(), digits.size()),
                     '\0');
  // A page that is cut off may end within a group of digits.
  const simdutf::result decoded = simdutf::base64_to_binary(
      digits.data(), digits.size(), pickle.data(), simdutf::base64_default,
      at == text.size() ? simdutf::stop_before_partial : simdutf::loose);
  if (decoded.error != simdutf::SUCCESS) {
    return page.ErrorAtLine(start + std::min(decoded.count, digits.size()),
                            "the snapshot in this page is not valid base64");
  }
  pickle.resize(decoded.count);
  if (const size_t second = FindBase64(text, at); second != std::string_view::npos) {
    return page.ErrorAtLine(second,
                            "the page embeds a second snapshot; give their pickles instead");
  }
  return pickle;
}

}  // namespace gpurewind::inline trace::formats
