// Tells by its name whether a flag, variable or field holds a secret. The preload library uses
// this too, so nothing here allocates or throws.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace gpurewind::secrets {

constexpr bool IsLower(char letter) { return letter >= 'a' && letter <= 'z'; }
constexpr bool IsUpper(char letter) { return letter >= 'A' && letter <= 'Z'; }
constexpr bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool IsLetter(char letter) { return IsLower(letter) || IsUpper(letter); }
constexpr bool IsAlphanumeric(char letter) { return IsLetter(letter) || IsDigit(letter); }
constexpr bool IsInName(char letter) {
  return IsAlphanumeric(letter) || letter == '_' || letter == '-' || letter == '.';
}
constexpr char Lowered(char letter) {
  return IsUpper(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
}

using LowerCaseWords = std::initializer_list<std::string_view>;

constexpr bool IsAnyOf(std::string_view word, LowerCaseWords words) {
  return std::ranges::any_of(
      words, [&](std::string_view known) { return std::ranges::equal(word, known, {}, Lowered); });
}

constexpr bool EndsWithAnyOf(std::string_view word, LowerCaseWords endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) {
    return word.size() >= ending.size() &&
           IsAnyOf({word.end() - ending.size(), word.end()}, {ending});
  });
}

// Takes the next word of a name in snake, kebab or camel case. Empty at the end.
constexpr std::string_view TakeWord(std::string_view& name) {
  const char* start = std::ranges::find_if(name, IsLetter);
  const char* end =
      std::find_if_not(std::find_if_not(start, name.end(), IsUpper), name.end(), IsLower);
  name = {end, name.end()};
  return {start, end};
}

enum class Secrecy {
  kNone,
  kDoubtful,  // text_key and forward_pass are settings; wandb_key and db_pass are not
  kLikely,
  kCertain,
};

// Of `word`, if it were the last of its name.
constexpr Secrecy SecrecyOfWord(std::string_view before, std::string_view word) {
  if (EndsWithAnyOf(word, {"password", "passwords", "passwd", "passphrase", "secret", "secrets",
                           "apikey", "apikeys", "accesskey", "secretkey", "authkey", "privatekey",
                           "authtoken", "accesstoken", "apitoken", "authorization"})) {
    return Secrecy::kCertain;
  }
  if (IsAnyOf(word, {"credential", "credentials", "creds", "jwt", "cookie"}))
    return Secrecy::kLikely;
  if (IsAnyOf(word, {"key", "keys", "token", "tokens"}) &&
      IsAnyOf(before,
              {"api",    "access",  "auth",        "secret",       "private", "account", "license",
               "master", "signing", "encryption",  "subscription", "refresh", "bearer",  "security",
               "hf",     "hub",     "huggingface", "wandb",        "openai",  "github"})) {
    return Secrecy::kCertain;
  }
  const bool is_token = IsAnyOf(word, {"token"});
  if (!is_token && !IsAnyOf(word, {"key", "pass", "pwd", "pw", "auth", "pat"}))
    return Secrecy::kNone;
  // A language model's tokens, a dictionary's keys and a network's passes.
  if (IsAnyOf(
          before,
          {"pad",     "padding",  "eos",     "bos",      "eot",         "eod",         "unk",
           "sep",     "cls",      "mask",    "start",    "end",         "stop",        "next",
           "last",    "first",    "new",     "max",      "min",         "num",         "per",
           "special", "image",    "video",   "audio",    "placeholder", "initializer", "class",
           "prefix",  "suffix",   "text",    "label",    "input",       "output",      "target",
           "prompt",  "sort",     "cache",   "metric",   "primary",     "public",      "rng",
           "prng",    "dispatch", "forward", "backward", "second",      "single",      "multi"})) {
    return Secrecy::kNone;
  }
  return is_token ? Secrecy::kLikely : Secrecy::kDoubtful;
}

constexpr Secrecy SecrecyOf(std::string_view name) {
  const bool is_variable = std::ranges::none_of(name, IsLower);
  Secrecy last = Secrecy::kNone;
  bool had_certain = false;
  std::string_view before;
  for (std::string_view word; !(word = TakeWord(name)).empty(); before = word) {
    last = SecrecyOfWord(before, word);
    had_certain |= last == Secrecy::kCertain;
  }
  if (last == Secrecy::kDoubtful && is_variable) return Secrecy::kLikely;
  if (last != Secrecy::kNone || !had_certain) return last;
  // HF_TOKEN_READ holds a token, and HF_TOKEN_PATH only says where one is.
  return IsAnyOf(before, {"file", "path", "dir", "id", "ids", "name", "url", "env", "var", "type",
                          "len", "length", "size", "stdin", "py", "sh", "txt", "yaml", "error"})
             ? Secrecy::kNone
             : Secrecy::kLikely;
}

// Whether this stands where a secret could, and is none: a switch, a small number, a path, a
// tokenizer's "<pad>", or the shell's "$HF_TOKEN".
constexpr bool IsHarmless(std::string_view value, Secrecy secrecy) {
  constexpr size_t kMaxNumber = 7;
  if (std::ranges::none_of(value, IsAlphanumeric) ||
      IsAnyOf(value, {"true", "false", "none", "null", "yes", "no", "on", "off", "0", "1"}) ||
      value.starts_with("${") || value.starts_with("$(") ||
      (value.starts_with('$') && value.size() > 1 && IsUpper(value[1]) &&
       std::ranges::none_of(value, IsLower))) {
    return true;
  }
  if (secrecy == Secrecy::kCertain) return false;
  const auto is_in_setting = [](char letter) {
    return IsLower(letter) || letter == '_' || letter == '.';
  };
  const bool is_decimal = std::ranges::count(value, '.') == 1 &&
                          std::ranges::count_if(value, IsDigit) + 1 == std::ssize(value);
  return is_decimal || (IsDigit(value[0]) && value.size() <= kMaxNumber) ||
         std::string_view("/.~<[-").find(value[0]) != std::string_view::npos ||
         (secrecy == Secrecy::kDoubtful && std::ranges::all_of(value, is_in_setting));
}

}  // namespace gpurewind::secrets
