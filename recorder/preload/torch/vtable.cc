#include "recorder/preload/torch/vtable.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "recorder/preload/containers.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload {
namespace {

// Empty unless all of it lies within the file.
template <typename T>
std::span<const T> ArrayIn(std::span<const char> file, uint64_t offset, uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset || offset % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(file.data() + offset), bytes / sizeof(T)};
}

bool Matches(std::string_view name, std::string_view pattern) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name.ends_with(pattern);
  const std::string_view part(pattern.begin(), pattern.begin() + star);
  pattern.remove_prefix(star + 1);
  return name.find(part) != std::string_view::npos && name.ends_with(pattern);
}

}  // namespace

Vtable::Vtable(void* object) : object_(object), methods_(*static_cast<void***>(object)) {
  Dl_info info{};
  link_map* library = nullptr;
  if (dladdr1(methods_, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0 ||
      !MapSymbols(info.dli_fname)) {
    return;
  }
  load_address_ = library->l_addr;
  void** start = methods_ - kHeaderWords;
  for (const Elf64_Sym& symbol : symbols_) {
    if (load_address_ + symbol.st_value != Word(start) || symbol.st_name >= names_.size() ||
        symbol.st_size <= kHeaderWords * sizeof(void*) ||
        std::strncmp(names_.data() + symbol.st_name, "_ZTV", 4) != 0) {
      continue;
    }
    copy_ = static_cast<void**>(std::malloc(symbol.st_size));
    if (copy_ == nullptr) return;
    slots_ = symbol.st_size / sizeof(void*) - kHeaderWords;
    std::copy_n(start, kHeaderWords + slots_, copy_);
    return;
  }
}

Vtable::~Vtable() {
  if (!file_.empty()) munmap(file_.data(), file_.size());
  std::free(static_cast<void*>(copy_));
}

bool Vtable::MapSymbols(const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const off_t size = lseek(file, 0, SEEK_END);
  void* memory = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (memory == MAP_FAILED) return false;
  file_ = {static_cast<char*>(memory), static_cast<size_t>(size)};

  const auto header = ArrayIn<Elf64_Ehdr>(file_, 0, sizeof(Elf64_Ehdr));
  if (header.empty()) return false;
  const auto sections =
      ArrayIn<Elf64_Shdr>(file_, header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB || section.sh_link >= sections.size()) continue;
    const Elf64_Shdr& strings = sections[section.sh_link];
    const auto names = ArrayIn<char>(file_, strings.sh_offset, strings.sh_size);
    symbols_ = ArrayIn<Elf64_Sym>(file_, section.sh_offset, section.sh_size);
    names_ = {names.data(), names.size()};
  }
  return names_.ends_with('\0');
}

size_t Vtable::SlotOf(std::string_view pattern) const {
  const std::span<void*> methods(methods_, slots_);
  size_t found = slots_;
  for (const Elf64_Sym& symbol : symbols_) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_name >= names_.size()) continue;
    void* address = reinterpret_cast<void*>(load_address_ + symbol.st_value);
    const size_t slot = std::ranges::find(methods, address) - methods.begin();
    if (slot == slots_ || !Matches(names_.data() + symbol.st_name, pattern)) continue;
    // A linker that folds equal functions gives several slots one address.
    if ((found != slots_ && found != slot) || std::ranges::count(methods, address) > 1)
      return slots_;
    found = slot;
  }
  return found;
}

void* Vtable::Find(std::string_view pattern) const {
  const size_t slot = SlotOf(pattern);
  return slot != slots_ ? methods_[slot] : nullptr;
}

void Vtable::Install() {
  if (copy_ == nullptr) return;
  std::atomic_ref(*static_cast<void***>(object_)).store(copy_ + kHeaderWords);
  copy_ = nullptr;
}

}  // namespace gpurewind::recorder::preload
