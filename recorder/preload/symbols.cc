#include "recorder/preload/symbols.h"

#include <link.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>
#include <span>

#include "recorder/preload/containers.h"

extern "C" {
[[gnu::visibility("hidden")]] extern const char __ehdr_start[];
[[gnu::visibility("hidden")]] extern const char __etext[];
}

namespace gpurewind::recorder::preload {
namespace {

constinit std::atomic<Dlsym> libc_dlsym = nullptr;

// An entry of a dynamic section, or 0.
uintptr_t DynamicEntry(const ElfW(Dyn) * entry, ElfW(Sxword) tag) {
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_un.d_val;
}

// A loader may leave a dynamic section unrelocated.
template <typename T>
const T* TableIn(const ElfW(Dyn) * section, ElfW(Sxword) tag, uintptr_t base) {
  const uintptr_t address = DynamicEntry(section, tag);
  return reinterpret_cast<const T*>(address < base ? address + base : address);
}

const char* SonameOf(void* library) {
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    return nullptr;
  }
  const uintptr_t offset = DynamicEntry(map->l_ld, DT_SONAME);
  return offset != 0 ? TableIn<char>(map->l_ld, DT_STRTAB, map->l_addr) + offset : nullptr;
}

// Without dlvsym, only the C library's own symbol table leads past our dlsym.
void* FindInLibcsTable(const char* name) {
  const uintptr_t base = Word(Locate(reinterpret_cast<void*>(&dladdr)).dli_fbase);
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(base);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff),
                           header->e_phnum);
  const auto* section = reinterpret_cast<const ElfW(Dyn)*>(
      base + std::ranges::find(segments, PT_DYNAMIC, &ElfW(Phdr)::p_type)->p_vaddr);
  const auto* names = TableIn<char>(section, DT_STRTAB, base);
  // The table's length is stated nowhere, and the name is sure to be in it.
  const auto* symbol = TableIn<ElfW(Sym)>(section, DT_SYMTAB, base);
  while (std::strcmp(names + symbol->st_name, name) != 0) ++symbol;
  return reinterpret_cast<void*>(base + symbol->st_value);
}

}  // namespace

Dlsym LibcDlsym() {
  if (libc_dlsym == nullptr) {
    libc_dlsym = reinterpret_cast<Dlsym>(RunsOnGlibc() ? dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5")
                                                       : FindInLibcsTable("dlsym"));
  }
  return libc_dlsym;
}

void* FindSymbol(void* library, const char* name) {
  void* symbol = LibcDlsym()(library, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

void* LoadedLibrary(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) dlerror();
  return library;
}

void* LibraryAt(const void* address) {
  const char* path = Locate(address).dli_fname;
  return path[0] != '\0' ? LoadedLibrary(path) : nullptr;
}

bool IsOurs(const void* address) {
  return Word(address) >= Word(&__ehdr_start[0]) && Word(address) < Word(&__etext[0]);
}

Dl_info Locate(const void* address) {
  Dl_info info{};
  if (address == nullptr || dladdr(address, &info) == 0) return {.dli_fname = ""};
  return info;
}

void* FindIn(void* library, const char* name) {
  void* symbol = library != nullptr ? FindSymbol(library, name) : nullptr;
  return IsOurs(symbol) ? nullptr : symbol;
}

// Python loads its extensions, and so their dependencies, where RTLD_NEXT does not look.
void* FindInAnyLibrary(const char* name) {
  struct Search {
    size_t to_skip;
    char path[PATH_MAX];
  } search{};
  // The loader's list is locked during the callback, so each library is opened outside it.
  const auto copy_path = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    auto& wanted = *static_cast<Search*>(data);
    if (wanted.to_skip-- > 0) return 0;
    std::snprintf(wanted.path, sizeof wanted.path, "%s", library->dlpi_name);
    return 1;
  };
  for (size_t index = 1;; ++index) {
    search.to_skip = index;
    if (dl_iterate_phdr(copy_path, &search) == 0) return nullptr;
    void* library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    void* symbol = FindIn(library, name);
    if (library != nullptr) dlclose(library);
    dlerror();
    if (symbol != nullptr) return symbol;
  }
}

// NVIDIA versions a symbol with its library's soname, so the loader passes over another release.
bool HasVersionThatOthersLack(const void* function, const char* symbol) {
  void* library = RunsOnGlibc() ? LibraryAt(function) : nullptr;
  const char* version = SonameOf(library);
  const bool is_only_one = version != nullptr && dlvsym(library, symbol, version) == function &&
                           dlvsym(RTLD_NEXT, symbol, version) == nullptr;
  dlerror();
  return is_only_one;
}

}  // namespace gpurewind::recorder::preload
