#include "base/secrets/patterns.h"

#include <functional>
#include <optional>

#include "base/secrets/fingerprints.h"

namespace gpurewind::secrets {
namespace {

using Text = std::string_view;

// Only so much of a value is judged, so that a text of many near misses takes linear time.
constexpr size_t kMaxJudged = 128;
constexpr size_t kMaxUserInfo = 512;

// How a service's tokens begin, and what they hold beside letters and digits.
struct Shape {
  Text prefix;
  Text signs;
};
// clang-format off
constexpr Shape kShapes[] = {
    {"hf_", ""}, {"api_org_", ""}, {"wandb_v1_", "_-"}, {"nvapi-", "_-"}, {"dapi", ""},
    {"ghp_", ""}, {"gho_", ""}, {"ghu_", ""}, {"ghs_", ""}, {"ghr_", ""}, {"github_pat_", "_"},
    {"glpat-", "_-"}, {"pypi-", "_-"}, {"npm_", ""}, {"dckr_pat_", "_-"}, {"hvs.", "_-"},
    {"sk-", "_-"}, {"sk_live_", ""}, {"gsk_", ""}, {"r8_", ""},
    {"AKIA", ""}, {"ASIA", ""}, {"AIza", "_-"}, {"ya29.", "_-."}, {"eyJ", "_-."},
    {"xoxb-", "-"}, {"xoxp-", "-"}, {"xoxa-", "-"}, {"xapp-", "-"},
    {"hooks.slack.com/services/", "/"}, {"discord.com/api/webhooks/", "/_-"},
};
// clang-format on

bool IsOneOf(char letter, Text letters) { return letters.find(letter) != Text::npos; }
bool BeginsWithOneOf(Text text, Text letters) { return !text.empty() && IsOneOf(text[0], letters); }
Text Until(Text text, Text ends) { return text.substr(0, text.find_first_of(ends)); }
Text While(Text text, auto is) { return {text.begin(), std::ranges::find_if_not(text, is)}; }

// Removes them from the front, and says whether there were any.
bool Skip(Text& text, Text letters) {
  const size_t count = std::min(text.find_first_not_of(letters), text.size());
  text.remove_prefix(count);
  return count > 0;
}

// As a generator's output does, and as names such as BertForMaskedLM or layers.10.q_proj do not.
bool LooksRandom(Text value) {
  size_t run = 0;
  size_t longest_run = 0;
  for (const char letter : value) {
    run = IsAlphanumeric(letter) ? run + 1 : 0;
    longest_run = std::max(longest_run, run);
  }
  const size_t digits = std::ranges::count_if(value, IsDigit);
  const size_t capitals = std::ranges::count_if(value, IsUpper);
  return longest_run >= 32 || (longest_run >= 16 && digits >= 3) ||
         (value.size() >= 16 && longest_run >= 10 && (digits + capitals) * 10 >= value.size() * 3);
}

// The part of a well-known token that follows its prefix, if `text` begins with one.
Text ShapedSecret(Text text) {
  for (const Shape& shape : kShapes) {
    if (text[0] != shape.prefix[0] || !text.starts_with(shape.prefix)) continue;
    const Text rest = text.substr(shape.prefix.size());
    const auto is_in_token = [&](char letter) {
      return IsAlphanumeric(letter) || IsOneOf(letter, shape.signs);
    };
    if (LooksRandom(While(rest.substr(0, kMaxJudged), is_in_token)))
      return While(rest, is_in_token);
  }
  constexpr Text kKeyHeaderEnd = "PRIVATE KEY-----";
  if (!text.starts_with(kKeyHeaderEnd)) return {};
  text.remove_prefix(kKeyHeaderEnd.size());
  const Text key = text.substr(0, text.find("-----"));
  return LooksRandom(key.substr(0, kMaxJudged)) ? key : Text();
}

// In "user:password@host/path" after a scheme. A user who has no password may be a token.
Text PasswordInUrl(Text scheme, Text rest) {
  rest = Until(rest.substr(0, kMaxUserInfo), " \t\n\"'<>");
  Text authority = Until(rest, "/");
  if (const size_t colon = authority.find(':');
      colon != Text::npos && authority.find('@') == Text::npos) {
    // What is no port is a password with a slash in it.
    const Text port = Until(authority.substr(colon + 1), ",;?");
    if (!authority.starts_with('[') && !std::ranges::all_of(port, IsDigit)) authority = rest;
  }
  const size_t at = authority.rfind('@');
  if (at == Text::npos) return {};
  const Text user_info = authority.substr(0, at);
  const size_t colon = user_info.find(':');
  if (colon == Text::npos) return EndsWithAnyOf(scheme, {"http", "https"}) ? user_info : Text();
  return LooksRandom(user_info.substr(0, colon)) ? user_info : user_info.substr(colon + 1);
}

// How a name is joined to what follows it.
enum class Joint {
  kEquals,  // token=X
  kField,   // "token": X
  kFlag,    // --token X, and '--token', 'X'
  kCode,    // token = X
  kLabel,   // token: X
  kProse,   // token X
};

// Leaves `rest` at the value.
std::optional<Joint> TakeJoint(Text name, Text& rest) {
  const bool is_quoted = Skip(rest, "\\\"'");
  if (is_quoted) Skip(rest, "]");
  const bool is_listed = is_quoted && name.starts_with('-') && Skip(rest, ",");
  // A header as a pair: ('x-api-key', 'X').
  if (is_quoted && rest.starts_with(',') && SecrecyOf(name) == Secrecy::kCertain &&
      Until(rest.substr(1, kMaxUserInfo), ",]").ends_with(')')) {
    Skip(rest, ", ");
    return Joint::kField;
  }
  const bool is_spaced = Skip(rest, " \t");
  if (rest.starts_with("==") || rest.starts_with("::")) return std::nullopt;
  if (!is_listed && BeginsWithOneOf(rest, "=:")) {
    const bool is_equals = rest[0] == '=';
    rest.remove_prefix(1);
    if (is_equals && !is_spaced) return Joint::kEquals;
    Skip(rest, " \t");
    return is_equals ? Joint::kCode : is_quoted ? Joint::kField : Joint::kLabel;
  }
  if (!is_listed && !is_spaced) return std::nullopt;
  return name.starts_with('-') && !IsSwitch(name) ? Joint::kFlag : Joint::kProse;
}

// Up to the quote that matches `opening`, which may have backslashes before it, as in JSON that is
// itself in a string.
Text QuotedValue(Text rest, Text opening) {
  size_t backslashes = 0;
  for (size_t at = 0; at < rest.size(); ++at) {
    if (rest[at] == opening.back() && backslashes < opening.size())
      return rest.substr(0, at - backslashes);
    backslashes = rest[at] == '\\' ? backslashes + 1 : 0;
  }
  return rest;
}

// Up to a space, or the next item of a list, and without the brackets and quotes that close there.
Text BareValue(Text rest) {
  size_t end = 0;
  for (; end < rest.size() && !IsOneOf(rest[end], " \t\r\n"); ++end) {
    if (!IsOneOf(rest[end], ",;&")) continue;
    const Text next = rest.substr(end + 1, kMaxJudged);
    if (BeginsWithOneOf(next.substr(While(next, IsInName).size()), "=\"'\\")) break;
  }
  const Text value = rest.substr(0, end);
  return value.substr(0, value.find_last_not_of("\\\"'`)]},;") + 1);
}

// Whether `value` begins a sentence, as in "cannot read secret: No such file".
bool BeginsSentence(Text value, Text rest) {
  Text after = rest.substr(value.size());
  const Text word = value.substr(0, value.find_last_not_of(":.") + 1);
  return value.starts_with('[') ||
         (Skip(after, " ") && !after.empty() && std::ranges::all_of(word, IsLetter) &&
          (std::ranges::count_if(word, IsUpper) <= 1 || word.size() <= 5 || value.ends_with(':')));
}

// Reads one text from front to back.
class Scanner {
 public:
  // The secret that belongs to `name`, which `rest` follows. Empty if there is none.
  Text SecretAfter(char before, Text name, Text rest) {
    if (rest.starts_with("://")) return PasswordInUrl(name, rest.substr(3));
    if (IsOneOf(before, "?&") && rest.starts_with('=') &&
        (SecrecyOf(name) != Secrecy::kNone || EndsWithAnyOf(name, {"sig", "signature", "hmac"}))) {
      return Until(rest.substr(1), "&# \t\r\n\"'<>)");
    }
    const std::optional<Joint> joint = TakeJoint(name, rest);
    if (!joint) return {};
    if (const Text secret = SecretOfTool(name, *joint, rest); !secret.empty()) return secret;
    const Secrecy secrecy = SecrecyOf(name);
    if (secrecy == Secrecy::kNone || (before == '/' && *joint != Joint::kEquals)) return {};
    return NamedValue(before, name, secrecy, *joint, rest);
  }

 private:
  // What only the program or the protocol shows to be a secret.
  Text SecretOfTool(Text name, Joint joint, Text rest) {
    const bool is_login = IsAnyOf(name, {"login"});
    if (is_login || name == "sshpass")
      end_of_login_ = Until(rest.substr(0, kMaxUserInfo), ";&|\n").end();
    is_curl_ |= name == "curl";
    const bool is_user = is_curl_ && (name == "-u" || name == "--user");
    const bool is_bearer = IsAnyOf(name, {"bearer"}) && joint == Joint::kProse;
    if (!is_login && !is_user && !is_bearer &&
        !(name == "-p" && end_of_login_ != nullptr && name.end() < end_of_login_))
      return {};
    if (is_login && rest.starts_with("--relogin ")) rest.remove_prefix(rest.find(' ') + 1);
    Skip(rest, "\"'");
    const Text judged = BareValue(rest.substr(0, kMaxJudged));
    if (is_user) {
      const size_t colon = judged.find(':');
      return colon != Text::npos ? BareValue(rest).substr(colon + 1) : Text();
    }
    const bool is_secret = is_login
                               ? LooksRandom(judged) && std::ranges::all_of(judged, IsInName) &&
                                     judged.find('.') == Text::npos
                               : !IsHarmless(judged, Secrecy::kCertain) && !IsProse(judged);
    return is_secret ? BareValue(rest) : Text();
  }

  static bool IsProse(Text word) {
    return IsAnyOf(word, {"is", "was", "or", "and", "to", "not", "must", "flag", "option",
                          "argument", "token", "tokens", "auth", "authentication"});
  }

  static Text NamedValue(char before, Text name, Secrecy secrecy, Joint joint, Text rest) {
    if (secrecy == Secrecy::kCertain && joint != Joint::kProse && rest.starts_with('[') &&
        BeginsWithOneOf(rest.substr(1), "\"'\\")) {
      return Until(rest.substr(1), "]");
    }
    // The fields of an object are judged by their own names.
    if (rest.starts_with('{') || (joint == Joint::kFlag && rest.starts_with("--"))) return {};
    if (joint == Joint::kLabel && EndsWithAnyOf(name, {"cookie"})) return Until(rest, "\"'\n");

    // Python's b'X'.
    if (BeginsWithOneOf(rest, "bru") && BeginsWithOneOf(rest.substr(1), "\"'"))
      rest.remove_prefix(1);
    const size_t escapes = While(rest, [](char letter) { return letter == '\\'; }).size();
    Text opening = rest.substr(0, BeginsWithOneOf(rest.substr(escapes), "\"'") ? escapes + 1 : 0);
    rest.remove_prefix(opening.size());
    if (!opening.empty() && joint == Joint::kFlag && rest.starts_with("--")) return {};
    // `set -x` quotes a whole assignment if its value has spaces.
    if (opening.empty() && before == '\'' && joint == Joint::kEquals &&
        secrecy == Secrecy::kCertain)
      opening = "'";
    const Text scheme = While(rest.substr(0, kMaxJudged), IsLetter);
    const bool has_scheme = IsAnyOf(scheme, {"bearer", "basic", "token", "apikey", "negotiate"}) &&
                            rest.substr(scheme.size()).starts_with(' ') &&
                            joint != Joint::kEquals && joint != Joint::kFlag;
    if (has_scheme) rest.remove_prefix(scheme.size() + 1);

    const auto value_in = [&](Text text) {
      return opening.empty() ? BareValue(text) : QuotedValue(text, opening);
    };
    const Text judged = value_in(rest.substr(0, kMaxJudged));
    const bool is_secret = has_scheme && secrecy == Secrecy::kCertain
                               ? !IsHarmless(judged, secrecy)
                               : IsSecret(name, secrecy, joint, !opening.empty(), judged, rest);
    return is_secret ? value_in(rest) : Text();
  }

  static bool IsSecret(Text name, Secrecy secrecy, Joint joint, bool is_quoted, Text value,
                       Text rest) {
    const bool is_one_word = std::ranges::all_of(name, IsLetter) &&
                             std::ranges::any_of(name.substr(1), IsLower) &&
                             std::ranges::none_of(name.substr(1), IsUpper);
    if (IsAnyOf(name, {"--key", "--pass", "pwd"})) secrecy = Secrecy::kLikely;
    if (IsHarmless(value, secrecy)) return false;
    const bool is_random = LooksRandom(value) && value.find_first_of("([ ") == Text::npos;
    // Python's sorted(rows, key=len), and "unexpected key: layers.0".
    if (secrecy == Secrecy::kDoubtful && (is_one_word || joint == Joint::kLabel)) return is_random;
    switch (joint) {
      case Joint::kEquals:
      case Joint::kField:
        return true;
      case Joint::kFlag:
        return !IsProse(value);
      case Joint::kCode:
        return is_quoted || is_random ||
               (secrecy == Secrecy::kCertain && value.find_first_of("([") == Text::npos);
      case Joint::kLabel:
        return is_quoted || !BeginsSentence(value, rest);
      case Joint::kProse:
        return is_random && value.find('/') == Text::npos;
    }
    return false;
  }

  const char* end_of_login_ = nullptr;  // of the latest command that logs in
  bool is_curl_ = false;
};

// `find` gets each word, with the letter before it and the text after, and gives any secret there.
void FindInWords(Text text, auto is_in_word, auto find, std::vector<Text>& secrets) {
  for (const char* at = text.begin(); at != text.end();) {
    const Text word = While({at, text.end()}, is_in_word);
    const Text rest(word.end(), text.end());
    const char before = at == text.begin() ? ' ' : at[-1];
    Text secret = word.empty() ? Text() : find(before, word, rest);
    // The word may begin with the end of an escape, as after "\n" or "%3D".
    const size_t escape = before == '\\' ? 1 : before == '%' ? 2 : word.size();
    if (secret.empty() && escape < word.size()) secret = find(' ', word.substr(escape), rest);
    at += std::max<size_t>(word.size(), 1);
    if (secret.empty()) continue;
    secrets.push_back(secret);
    at = secret.end();
  }
}

}  // namespace

std::vector<Text> FindPatterns(Text text) {
  std::vector<Text> secrets;
  Scanner scanner;
  FindInWords(text, IsInName, std::bind_front(&Scanner::SecretAfter, &scanner), secrets);
  const auto by_shape = [](char /*before*/, Text word, Text rest) {
    return ShapedSecret({word.begin(), rest.end()});
  };
  FindInWords(text, IsAlphanumeric, by_shape, secrets);
  return secrets;
}

}  // namespace gpurewind::secrets
