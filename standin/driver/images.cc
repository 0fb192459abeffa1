// Finds the kernels in a code image, and their parameters. No instruction is ever run.

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <string_view>

#include "standin/driver/kernels.h"

namespace gpurewind::standin {

// A compressed member of a fat binary. Frameworks' are large, and few jobs ask about them.
struct PackedCubin {
  bool is_zstd;
  std::string bytes;
  size_t unpacked_size;
  std::optional<Image> unpacked;
};

namespace {

constexpr uint16_t kCudaMachine = 190;
constexpr uint32_t kWrapperMagic = 0x466243B1;
constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;
using std::string_view;

// Takes the next word of PTX off the text.
string_view TakeWord(string_view& text) {
  constexpr char kSeparators[] = " \t\r\n(),;[]{}=";
  text.remove_prefix(std::min(text.find_first_not_of(kSeparators), text.size()));
  const string_view word = text.substr(0, text.find_first_of(kSeparators));
  text.remove_prefix(word.size());
  return word;
}

size_t ToNumber(string_view word) { return std::strtoull(std::string(word).c_str(), nullptr, 10); }

struct Variable {
  string_view name;
  size_t bytes = 0;
  size_t alignment = 0;
};

// Reads what follows `.param` or `.global`, such as `.align 8 .b8 name[16]`.
Variable ReadVariable(string_view text) {
  Variable variable;
  for (variable.name = TakeWord(text); variable.name.starts_with('.');
       variable.name = TakeWord(text)) {
    if (variable.name == ".align") {
      const size_t alignment = ToNumber(TakeWord(text));
      // After a type, this describes what a pointer points to.
      if (variable.bytes == 0) variable.alignment = alignment;
    } else if (variable.bytes == 0 && variable.name.size() > 2) {
      variable.bytes = ToNumber(variable.name.substr(2)) / 8;
    }
  }
  if (variable.alignment == 0) variable.alignment = std::max<size_t>(variable.bytes, 1);
  if (text.starts_with('[')) variable.bytes *= ToNumber(TakeWord(text));
  return variable;
}

// The text after each occurrence of `marker`, up to the next.
std::vector<string_view> After(string_view text, string_view marker) {
  std::vector<string_view> parts;
  for (size_t at = text.find(marker); at != string_view::npos;) {
    const size_t start = at + marker.size();
    at = text.find(marker, start);
    parts.push_back(text.substr(start, at - start));
  }
  return parts;
}

void ReadPtx(string_view text, Image& image) {
  Require(text.find(".version") != string_view::npos, CUDA_ERROR_INVALID_IMAGE);
  for (string_view declaration : After(text.substr(0, text.find(".entry")), ".global ")) {
    const Variable variable = ReadVariable(declaration);
    if (variable.bytes > 0) image.globals[std::string(variable.name)] = variable.bytes;
  }
  for (string_view entry : After(text, ".entry")) {
    const std::string name(TakeWord(entry));
    KernelCode& code = *(image.kernels[name] = NewKernelCode(name));
    const size_t brace = entry.find('{');
    Require(brace != string_view::npos, CUDA_ERROR_INVALID_PTX);
    code.parameters.emplace();
    size_t offset = 0;
    for (string_view declaration : After(entry.substr(0, brace), ".param")) {
      const Variable parameter = ReadVariable(declaration);
      offset = RoundUp(offset, parameter.alignment);
      code.parameters->push_back({offset, parameter.bytes});
      offset += parameter.bytes;
      if (parameter.name == "host_kernel") code.behaviour = KernelCode::kHostKernel;
      code.writes_stamps |= parameter.name == "stamps" && code.parameters->size() == 2;
    }
    string_view body = entry.substr(brace);
    if (body.find("%globaltimer") != string_view::npos && offset >= sizeof(uint64_t)) {
      code.behaviour = KernelCode::kTimer;
    } else if (TakeWord(body) == "trap") {
      code.behaviour = KernelCode::kTrap;
    }
  }
}

// A kernel's .nv.info section is a list of attributes, as `cuobjdump --dump-elf` shows them.
std::vector<KernelCode::Parameter> ReadParameters(const char* at, const char* end) {
  constexpr char kSizedFormat = 4;
  constexpr char kParameterInfo = 0x17;
  constexpr char kLargeParameterInfo = 0x45;
  std::vector<KernelCode::Parameter> parameters;
  for (; at + 4 <= end; at += 4 + (at[0] == kSizedFormat ? ValueAt<uint16_t>(at + 2) : 0)) {
    if (at[0] != kSizedFormat || (at[1] != kParameterInfo && at[1] != kLargeParameterInfo))
      continue;
    const size_t ordinal = ValueAt<uint16_t>(at + 8);
    const auto packed = ValueAt<uint32_t>(at + 12);
    parameters.resize(std::max(parameters.size(), ordinal + 1));
    parameters[ordinal] = {ValueAt<uint16_t>(at + 10),
                           at[1] == kParameterInfo ? packed >> 18 : packed & 0xffff};
  }
  return parameters;
}

void ReadCubin(const char* data, Image& image) {
  constexpr string_view kInfoPrefix = ".nv.info.";
  const auto header = ValueAt<Elf64_Ehdr>(data);
  Require(header.e_machine == kCudaMachine, CUDA_ERROR_INVALID_IMAGE);
  const auto section = [&](size_t index) {
    return ValueAt<Elf64_Shdr>(data + header.e_shoff + index * header.e_shentsize);
  };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr current = section(i);
    const string_view title = data + section(header.e_shstrndx).sh_offset + current.sh_name;
    const char* start = data + current.sh_offset;
    if (title.starts_with(kInfoPrefix)) {
      const std::string name(title.substr(kInfoPrefix.size()));
      image.kernels[name] = NewKernelCode(name);
      image.kernels[name]->parameters = ReadParameters(start, start + current.sh_size);
    }
    if (current.sh_type != SHT_SYMTAB) continue;
    for (size_t offset = 0; offset < current.sh_size; offset += sizeof(Elf64_Sym)) {
      const auto symbol = ValueAt<Elf64_Sym>(start + offset);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC || symbol.st_size == 0) continue;
      image.globals[data + section(current.sh_link).sh_offset + symbol.st_name] = symbol.st_size;
    }
  }
}

bool IsCubin(const char* data) { return std::strncmp(data, ELFMAG, SELFMAG) == 0; }

// Reads the first member that is an uncompressed cubin.
void ReadFatBinary(const char* data, Image& image) {
  constexpr uint16_t kCubinMember = 2;
  constexpr uint64_t kLz4Flag = 0x2000;
  constexpr uint64_t kZstdFlag = 0x8000;
  const char* member = data + ValueAt<uint16_t>(data + 6);
  const char* end = member + ValueAt<uint64_t>(data + 8);
  while (member < end) {
    const char* payload = member + ValueAt<uint32_t>(member + 4);
    Require(payload > member, CUDA_ERROR_INVALID_IMAGE);
    const uint64_t packing = ValueAt<uint64_t>(member + 40) & (kLz4Flag | kZstdFlag);
    if (packing == 0 && IsCubin(payload)) return ReadCubin(payload, image);
    if (packing != 0 && ValueAt<uint16_t>(member) == kCubinMember && image.packed == nullptr) {
      image.packed = std::make_shared<PackedCubin>(
          packing == kZstdFlag, std::string(payload, ValueAt<uint32_t>(member + 16)),
          ValueAt<uint64_t>(member + 56));
    }
    member = payload + ValueAt<uint64_t>(member + 8);
  }
  image.listed = false;
}

template <typename Function>
Function* FindInLibrary(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

Image Unpack(const PackedCubin& packed) {
  std::string cubin(packed.unpacked_size, '\0');
  const std::string& from = packed.bytes;
  bool is_whole = false;
  if (packed.is_zstd) {
    const auto unpack = FindInLibrary<size_t(void*, size_t, const void*, size_t)>(
        "libzstd.so.1", "ZSTD_decompress");
    is_whole =
        unpack && unpack(cubin.data(), cubin.size(), from.data(), from.size()) == cubin.size();
  } else {
    const auto unpack =
        FindInLibrary<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    const auto size = static_cast<int>(cubin.size());
    is_whole =
        unpack && unpack(from.data(), cubin.data(), static_cast<int>(from.size()), size) == size;
  }
  Image image;
  if (is_whole && IsCubin(cubin.c_str())) ReadCubin(cubin.data(), image);
  return image;
}

}  // namespace

std::optional<KernelCode::Parameters> ParametersOf(const KernelCode& code) {
  if (code.parameters || code.packed == nullptr) return code.parameters;
  std::optional<Image>& image = code.packed->unpacked;
  if (!image) image = Unpack(*code.packed);
  const auto found = image->kernels.find(code.name);
  return found != image->kernels.end() ? found->second->parameters : std::nullopt;
}

CodePtr NewKernelCode(const std::string& name) {
  auto code = std::make_shared<KernelCode>();
  code->name = The<std::set<std::string>>().insert(name).first->c_str();
  return code;
}

Image ReadImage(const void* data) {
  RequireValid(data != nullptr);
  const char* bytes = static_cast<const char*>(data);
  const uint32_t magic = strnlen(bytes, 4) == 4 ? ValueAt<uint32_t>(bytes) : 0;
  if (magic == kWrapperMagic) return ReadImage(ValueAt<const void*>(bytes + 8));
  Image image;
  if (magic == kFatBinaryMagic) {
    ReadFatBinary(bytes, image);
  } else if (IsCubin(bytes)) {
    ReadCubin(bytes, image);
  } else {
    ReadPtx(bytes, image);
  }
  return image;
}

}  // namespace gpurewind::standin
