// The plain data that JSON and pickles hold, so that one reader serves both.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "trace/model/flat_map.h"

namespace gpurewind::inline trace::formats {

// A handle: text and items live in the file's bytes or in an Arena. Asking a value for what it is
// not gives an empty answer.
class Value {
 public:
  // With no padding, a value is passed and stored as two words.
  enum class Type : uint32_t { kNull, kBool, kInteger, kDecimal, kString, kList, kDict };
  using Items = std::pmr::vector<Value>;  // a dict's keys and values alternate

  Value() = default;
  static Value Bool(bool truth) { return {Type::kBool, truth ? 1 : 0}; }
  // One of 2^63 or more keeps its bits.
  static Value Integer(int64_t number) { return {Type::kInteger, number}; }
  // Kept as digits, since a double cannot hold nanoseconds since 1970.
  static Value Decimal(std::string_view digits) { return {Type::kDecimal, digits}; }
  static Value String(std::string_view text) { return {Type::kString, text}; }
  static Value List(Items* items) { return {Type::kList, items}; }
  static Value Dict(Items* items) { return {Type::kDict, items}; }

  Type type() const { return type_; }
  bool is_null() const { return type_ == Type::kNull; }
  bool is_string() const { return type_ == Type::kString; }
  bool is_list() const { return type_ == Type::kList; }
  bool is_dict() const { return type_ == Type::kDict; }
  bool is_true() const { return (type_ == Type::kBool || type_ == Type::kInteger) && number_ != 0; }

  std::string_view text() const { return is_string() ? Characters() : std::string_view(); }
  std::string_view digits() const {
    return type_ == Type::kDecimal ? Characters() : std::string_view();
  }
  // Also from a string or decimal that spells one: writers differ.
  std::optional<int64_t> integer() const {
    return type_ == Type::kInteger ? number_ : Scaled(0, /*exactly=*/true);
  }
  // The number times 10^places, rounded. Empty if that does not fit.
  std::optional<int64_t> Scaled(int places, bool exactly = false) const;

  // A list's elements.
  const Value* begin() const { return is_list() ? items_->data() : nullptr; }
  const Value* end() const { return begin() + size(); }
  size_t size() const { return is_list() ? items_->size() : 0; }
  Value at(size_t position) const { return position < size() ? begin()[position] : Value(); }

  std::span<const Value> keys_and_values() const {
    return is_dict() ? *items_ : std::span<const Value>();
  }
  // Null if absent.
  Value operator[](std::string_view key) const {
    const std::span<const Value> items = keys_and_values();
    for (size_t i = items.size(); i >= 2; i -= 2) {
      if (items[i - 2].text() == key) return items[i - 1];
    }
    return {};
  }

  // The same for every reference to one list or dict; null for other types.
  Items* items() const { return is_list() || is_dict() ? items_ : nullptr; }

 private:
  Value(Type type, int64_t number) : type_(type), number_(number) {}
  Value(Type type, std::string_view text)
      : type_(type), length_(static_cast<uint32_t>(text.size())), characters_(text.data()) {}
  Value(Type type, Items* items) : type_(type), items_(items) {}

  std::string_view Characters() const { return {characters_, length_}; }

  Type type_ = Type::kNull;
  uint32_t length_ = 0;
  union {
    int64_t number_ = 0;
    const char* characters_;
    Items* items_;
  };
};

inline FlatKey IdentityOf(Value value) { return {reinterpret_cast<uintptr_t>(value.items())}; }

// Owns what Values point to. Nothing is freed singly, so cycles and depth cost nothing.
class Arena {
 public:
  explicit Arena(size_t expected_bytes = size_t{64} << 10);
  ~Arena();

  Value::Items* NewItems(std::span<const Value> items = {});
  std::string_view Copy(std::string_view text);
  void Clear() { memory_.release(); }

 private:
  void* first_block_;
  std::pmr::monotonic_buffer_resource memory_;
};

}  // namespace gpurewind::inline trace::formats
