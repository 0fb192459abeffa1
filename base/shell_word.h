#pragma once

#include <string>
#include <string_view>

namespace gpurewind {

// The text as one word on one line, in quotes if a shell would otherwise change it or act on it.
inline std::string ShellWord(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+%=.,:/";
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  if (!text.empty() && text.find_first_not_of(kPlain) == text.npos) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < ' ' || code == 0x7F) {
      // A terminal acts on a pasted control character before the shell sees any quote.
      quoted += std::string("'$'\\x") + kHexDigits[code / 16] + kHexDigits[code % 16] + "''";
    } else if (letter == '\'' || letter == '\\') {
      // In fish, a backslash within quotes can escape the closing one.
      quoted += std::string("'\\") + letter + '\'';
    } else {
      quoted += letter;
    }
  }
  return quoted + '\'';
}

}  // namespace gpurewind
