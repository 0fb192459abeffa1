// A job may print a secret with no name beside it. So each of its processes leaves fingerprints of
// its secret variables and arguments in the ring folder, as the names of empty files, and whoever
// stores the job's texts masks what matches. A fingerprint is too short to give its secret back.
//
// The preload library uses this too, so nothing here allocates or throws.
#pragma once

#include <cstring>

#include "base/secrets/names.h"

namespace gpurewind::secrets {

inline constexpr char kFingerprintSuffix[] = ".secret";  // after 16 hexadecimal digits
// A shorter value would match ordinary text.
inline constexpr size_t kMinSecret = 6;
inline constexpr size_t kMaxSecret = 4095;

// From the top: 12 bits of a hash of the secret's start, 12 of its length, and 40 of a hash of all.
using Fingerprint = uint64_t;
inline constexpr int kStartBits = 12;
inline constexpr int kHashBits = 40;

// The text must have kMinSecret bytes.
inline uint64_t HashOfStart(std::string_view text) {
  uint64_t start = 0;
  std::memcpy(&start, &text.front(), kMinSecret);
  return start * 0x9E37'79B9'7F4A'7C15 >> (64 - kStartBits);
}

constexpr size_t LengthIn(Fingerprint fingerprint) { return fingerprint >> kHashBits & kMaxSecret; }

inline Fingerprint FingerprintOf(std::string_view secret) {
  uint64_t hash = 0xCBF2'9CE4'8422'2325;  // FNV-1a
  for (const char letter : secret) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100'0000'01B3;
  return HashOfStart(secret) << (64 - kStartBits) | secret.size() << kHashBits |
         (hash & ((uint64_t{1} << kHashBits) - 1));
}

// Standard error is stored line by line, so each line of a value counts as a secret.
template <typename Visit>
void VisitValue(std::string_view value, Secrecy secrecy, Visit visit) {
  constexpr size_t kMinWord = 8;
  if (secrecy == Secrecy::kNone || IsHarmless(value, secrecy)) return;
  while (!value.empty()) {
    const std::string_view line(value.begin(), std::ranges::find(value, '\n'));
    value.remove_prefix(std::min(line.size() + 1, value.size()));
    // An ordinary word or number also stands where it is no secret.
    const bool is_ordinary =
        std::ranges::all_of(line, IsLower) || std::ranges::all_of(line, IsDigit);
    if (line.size() < kMinSecret || line.size() > kMaxSecret ||
        (is_ordinary && line.size() < kMinWord) ||
        (secrecy == Secrecy::kDoubtful && line.size() < 2 * kMinWord)) {
      continue;
    }
    visit(FingerprintOf(line));
  }
}

// Whether this flag takes no value, so that the next word is another argument.
constexpr bool IsSwitch(std::string_view flag) {
  return IsAnyOf(TakeWord(flag), {"no", "use", "skip", "with", "add", "ask", "enable", "disable"});
}

// Of the first "scheme://user:password@host" in the text, if there is one.
constexpr std::string_view PasswordOfUrlIn(std::string_view text) {
  const char* start = std::ranges::search(text, std::string_view("://")).end();
  const char* end = std::find(start, text.end(), '/');
  const char* colon = std::find(start, end, ':');
  const char* at = std::find(colon, end, '@');
  return at != end ? std::string_view(colon + 1, at) : std::string_view();
}

// `words` are a process's arguments or its environment, and end with a null pointer.
template <typename Visit>
void ForEachFingerprint(const char* const* words, Visit visit) {
  for (; words != nullptr && *words != nullptr; ++words) {
    const std::string_view word = *words;
    const std::string_view name(word.begin(), std::ranges::find_if_not(word, IsInName));
    VisitValue(PasswordOfUrlIn(word), Secrecy::kCertain, visit);
    if (name.size() < word.size()) {
      if (word[name.size()] == '=')
        VisitValue({name.end() + 1, word.end()}, SecrecyOf(name), visit);
    } else if (name.starts_with('-') && words[1] != nullptr && words[1][0] != '-' &&
               !IsSwitch(name)) {
      VisitValue(words[1], SecrecyOf(name), visit);
    }
  }
}

}  // namespace gpurewind::secrets
