// Wraps the virtual methods of one C++ object in another library. The methods are local symbols, so
// they cannot be interposed; each slot is found by its name in the library's symbol table, and none
// is ever guessed.
#pragma once

#include <elf.h>

#include <span>
#include <string_view>

namespace gpurewind::recorder::preload {

class Vtable {
 public:
  explicit Vtable(void* object);
  ~Vtable();
  Vtable(const Vtable&) = delete;
  Vtable& operator=(const Vtable&) = delete;

  // False if the library is stripped, or is no longer the file that was loaded.
  bool is_readable() const { return slots_ > 0; }

  // `pattern` is the end of a mangled name; with a `*` it is a part and then the end.
  // Null unless exactly one slot matches.
  void* Find(std::string_view pattern) const;

  // Sets `original` before any call can arrive. False if there is no such method.
  template <typename Function>
  bool Wrap(std::string_view pattern, Function wrapper, Function& original) {
    const size_t slot = SlotOf(pattern);
    if (slot == slots_) return false;
    original = reinterpret_cast<Function>(methods_[slot]);
    copy_[kHeaderWords + slot] = reinterpret_cast<void*>(wrapper);
    return true;
  }

  // Points the object to a table that holds the wrappers.
  void Install();

 private:
  static constexpr size_t kHeaderWords = 2;  // the offset to the top, and the type information

  bool MapSymbols(const char* path);
  size_t SlotOf(std::string_view pattern) const;

  void* object_;
  void** methods_;
  void** copy_ = nullptr;
  size_t slots_ = 0;
  uintptr_t load_address_ = 0;
  std::span<char> file_;
  std::span<const Elf64_Sym> symbols_;
  std::string_view names_;
};

}  // namespace gpurewind::recorder::preload
