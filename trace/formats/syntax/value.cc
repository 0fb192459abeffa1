#include "trace/formats/syntax/value.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "trace/formats/syntax/huge_pages.h"

namespace gpurewind::inline trace::formats {
namespace {

std::string_view TakeDigits(std::string_view& text) {
  size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

bool Take(std::string_view& text, char expected) {
  if (!text.starts_with(expected)) return false;
  text.remove_prefix(1);
  return true;
}

// For digits with exactly that many places, as a profiler writes its times. Negative for anything
// else.
int64_t WithPointLeftOut(std::string_view text, size_t places) {
  constexpr size_t kMaxInWord = 20;  // with the point
  if (text.size() > kMaxInWord || text.size() < places + 2) return -1;
  const size_t point = text.size() - places - 1;
  if (text[point] != '.') return -1;
  uint64_t number = 0;
  bool is_digits = true;
  for (const std::string_view part : {text.substr(0, point), text.substr(point + 1)}) {
    for (const char c : part) {
      const unsigned digit = static_cast<uint8_t>(c - '0');
      is_digits &= digit < 10;
      number = number * 10 + digit;
    }
  }
  return is_digits ? static_cast<int64_t>(number) : -1;
}

[[gnu::noinline]] std::optional<int64_t> ScaleDigits(std::string_view text, int places,
                                                     bool exactly) {
  constexpr size_t kMaxNumber = 64;
  if (text.size() > kMaxNumber) return std::nullopt;
  const bool negative = Take(text, '-');
  const std::string_view whole = TakeDigits(text);
  const std::string_view fraction = Take(text, '.') ? TakeDigits(text) : std::string_view();
  int8_t exponent = 0;
  if (Take(text, 'e') || Take(text, 'E')) {
    Take(text, '+');
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), exponent);
    if (error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.data());
  }
  if (whole.empty() || !text.empty()) return std::nullopt;

  const auto whole_count = std::ssize(whole);
  const auto count = whole_count + std::ssize(fraction);
  const auto digit = [&](ptrdiff_t i) {
    if (i < 0 || i >= count) return 0;
    return (i < whole_count ? whole[i] : fraction[i - whole_count]) - '0';
  };
  const ptrdiff_t kept = whole_count + exponent + places;
  int64_t number = 0;
  for (ptrdiff_t i = 0; i < kept; ++i) {
    if (__builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, digit(i), &number)) {
      return std::nullopt;
    }
  }
  for (ptrdiff_t i = kept; exactly && i < count; ++i) {
    if (digit(i) != 0) return std::nullopt;
  }
  if (digit(kept) >= 5 && __builtin_add_overflow(number, 1, &number)) return std::nullopt;
  return negative ? -number : number;
}

void* NewBlock(size_t bytes) {
  const size_t unit = bytes >= kHugePage ? kHugePage : alignof(std::max_align_t);
  const size_t size = (bytes + unit - 1) / unit * unit;
  void* block = std::aligned_alloc(unit, size);
  if (block == nullptr) throw std::bad_alloc();
  PreferHugePages(block, size);
  return block;
}

}  // namespace

std::optional<int64_t> Value::Scaled(int places, bool exactly) const {
  if (type_ == Type::kDecimal || is_string()) {
    if (const int64_t number = WithPointLeftOut(Characters(), places); number >= 0) return number;
    return ScaleDigits(Characters(), places, exactly);
  }
  if (type_ != Type::kInteger) return std::nullopt;
  int64_t number = number_;
  for (int i = 0; i < places; ++i) {
    if (__builtin_mul_overflow(number, 10, &number)) return std::nullopt;
  }
  return number;
}

Arena::Arena(size_t expected_bytes)
    : first_block_(NewBlock(expected_bytes)), memory_(first_block_, expected_bytes) {}

Arena::~Arena() { std::free(first_block_); }

Value::Items* Arena::NewItems(std::span<const Value> items) {
  void* place = memory_.allocate(sizeof(Value::Items), alignof(Value::Items));
  return new (place) Value::Items(items.begin(), items.end(), &memory_);
}

std::string_view Arena::Copy(std::string_view text) {
  if (text.empty()) return {};
  char* copy = static_cast<char*>(memory_.allocate(text.size(), 1));
  std::ranges::copy(text, copy);
  return {copy, text.size()};
}

}  // namespace gpurewind::inline trace::formats
