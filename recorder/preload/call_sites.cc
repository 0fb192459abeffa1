// Reads the calling thread's own CPython frames. They cannot change while it is in a native call,
// so this needs neither the GIL nor reference counts.
#include "recorder/preload/call_sites.h"

#include <dlfcn.h>

#include "recorder/preload/symbols.h"
#include "recorder/supported.h"

namespace gpurewind::recorder::preload {

constinit std::atomic<bool> may_have_call_sites = true;

namespace {

constexpr size_t kFramesKept = 8;
constexpr size_t kFramesSearched = 256;
constexpr int kAbsent = -1;

// Offsets in CPython's structures, from the headers of each 64-bit release.
struct Layout {
  int minor_version;
  int thread_frame;  // in PyThreadState: the frame, or a _PyCFrame that points to it
  int cframe_frame;
  int frame_previous;
  int frame_code;
  int frame_instruction;  // a pointer into the bytecode, or without code_bytecode, an index
  int code_bytecode;
  int code_file;
  int code_name;
  int code_first_line;
  int ascii_data;  // in a str
  int unicode_data;
};

constexpr Layout kLayouts[] = {
    {10, 24, kAbsent, 24, 32, 96, kAbsent, 104, 112, 40, 48, 72},
    {11, 56, 8, 48, 32, 56, 184, 112, 120, 72, 48, 72},
    {12, 56, 0, 8, 0, 56, 192, 112, 120, 68, 40, 56},
    {13, 72, kAbsent, 8, 0, 56, 200, 112, 120, 68, 40, 56},
    {14, 72, kAbsent, 8, 0, 56, 208, 112, 120, 68, 40, 56},
};
static_assert(std::size(kLayouts) == kPython3Versions.newest - kPython3Versions.oldest + 1);
constexpr int kObjectType = 8;
constexpr int kStringLength = 16;
constexpr int kStringState = 32;

struct Python {
  const Layout* layout = nullptr;  // null if there are no frames to read
  const void* code_type = nullptr;
  int (*is_initialized)() = nullptr;
  int (*is_finalizing)() = nullptr;
  const char* (*this_thread_state)() = nullptr;
  int (*line_at)(const void* code, int offset) = nullptr;
};

struct alignas(8) Site {
  uint32_t stack = 0;
  uint32_t is_users = 0;  // a word, so that the whole is one atomic value

  bool operator==(const Site&) const = default;
};

constinit std::atomic<const Python*> known_python = nullptr;
PER_PROCESS SharedIndex<Site> site_by_position;
PER_PROCESS std::atomic<uint32_t> backward_pass_site = 0;

template <typename T>
T Field(const char* object, int offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), object + offset, sizeof value);
  return value;
}

const Layout* LayoutOf(std::string_view version) {
  // A build with no GIL has other object headers.
  if (!version.starts_with("3.") || version.find("free-threading") != std::string_view::npos) {
    return nullptr;
  }
  const long minor_version = std::strtol(version.data() + 2, nullptr, 10);
  const auto* found = std::ranges::find(kLayouts, minor_version, &Layout::minor_version);
  return found != std::end(kLayouts) ? found : nullptr;
}

[[gnu::noinline]] const Python* FindPython() {
  auto* python = NewForever<Python>();
  if (python == nullptr) return nullptr;
  const char* (*version)() = nullptr;
  if (GetSettings().layers.call_sites && FindSymbol(RTLD_DEFAULT, "Py_GetVersion", version)) {
    WriteFact("python_version", {version(), std::strcspn(version(), " ")});
    python->code_type = FindSymbol(RTLD_DEFAULT, "PyCode_Type");
    if (FindSymbol(RTLD_DEFAULT, "Py_IsInitialized", python->is_initialized) &&
        (FindSymbol(RTLD_DEFAULT, "Py_IsFinalizing", python->is_finalizing) ||
         FindSymbol(RTLD_DEFAULT, "_Py_IsFinalizing", python->is_finalizing)) &&
        FindSymbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState", python->this_thread_state) &&
        FindSymbol(RTLD_DEFAULT, "PyCode_Addr2Line", python->line_at)) {
      python->layout = LayoutOf(version());
    }
    if (python->layout == nullptr) WriteFact("call_sites", "not supported for this Python");
  }
  known_python = python;
  may_have_call_sites = python->layout != nullptr;
  return python;
}

// Calls `visit(code, bytecode offset)` for each frame, innermost first.
template <typename Visitor>
void ForEachFrame(const Python& python, const char* frame, Visitor&& visit) {
  const Layout& layout = *python.layout;
  for (size_t depth = 0; frame != nullptr && depth < kFramesSearched; ++depth) {
    // 3.14 keeps a tag in the pointer's low bits.
    const auto* code =
        reinterpret_cast<const char*>(Field<uintptr_t>(frame, layout.frame_code) & ~uintptr_t{3});
    if (code != nullptr && Field<const void*>(code, kObjectType) == python.code_type) {
      visit(code, layout.code_bytecode == kAbsent
                      ? Field<int>(frame, layout.frame_instruction) * 2
                      : static_cast<int>(Field<const char*>(frame, layout.frame_instruction) -
                                         (code + layout.code_bytecode)));
    }
    frame = Field<const char*>(frame, layout.frame_previous);
  }
}

// A str as UTF-8, cut to fit.
std::string_view Encode(const Layout& layout, const char* string, std::span<char> buffer) {
  const auto state = Field<uint32_t>(string, kStringState);
  const auto length = Field<size_t>(string, kStringLength);
  const uint32_t width = state >> 2 & 7;
  const bool is_compact = (state & 0x20) != 0;
  const bool is_ascii = (state & 0x40) != 0;
  if (!is_compact || width > sizeof(uint32_t)) return {};
  if (is_ascii) return {string + layout.ascii_data, length};

  size_t size = 0;
  for (size_t i = 0; i < length && size + 4 <= buffer.size(); ++i) {
    uint32_t point = 0;
    std::memcpy(&point, string + layout.unicode_data + i * width, width);
    // Python keeps a path's undecodable bytes as these surrogates.
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
      buffer[size++] = static_cast<char>(point);
      continue;
    }
    int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    buffer[size++] = static_cast<char>(0xFF80 >> following | point >> 6 * following);
    while (following-- > 0)
      buffer[size++] = static_cast<char>(0x80 | (point >> 6 * following & 63));
  }
  return {buffer.data(), size};
}

// CPython adds frames of its own where native code calls Python, and around __init__.
bool IsInterpreters(std::string_view file) { return file == "<shim>" || file == "__init__"; }

// Libraries generate code too, so "<string>" is the user's only in a program given with -c.
bool IsUsersFile(std::string_view file, bool program_is_string) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  if (file == "<string>") return program_is_string;
  if (file.starts_with('<')) return has("stdin") || has("input");
  const bool is_installed_command = has("/bin/") && !file.ends_with(".py");
  return !is_installed_command && !has("/site-packages/") && !has("/dist-packages/") &&
         !has("/lib/python3.") && !has("/lib64/python3.") && !has("/torchinductor_");
}

[[gnu::noinline]] Site DefineSite(const Python& python, const char* innermost) {
  const Layout& layout = *python.layout;
  schema::Frame frames[kFramesKept];
  size_t count = 0;
  char buffer[1024];
  bool program_is_string = false;
  ForEachFrame(python, innermost, [&](const char* code, int /*offset*/) {
    const auto file = Encode(layout, Field<const char*>(code, layout.code_file), buffer);
    if (!IsInterpreters(file)) program_is_string = file == "<string>";
  });
  for (const bool users_only : {true, false}) {
    ForEachFrame(python, innermost, [&](const char* code, int offset) {
      if (count == kFramesKept) return;
      const auto file = Encode(layout, Field<const char*>(code, layout.code_file), buffer);
      if (IsInterpreters(file) || (users_only && !IsUsersFile(file, program_is_string))) return;
      const uint32_t file_text = Text(file);
      const auto name = Encode(layout, Field<const char*>(code, layout.code_name), buffer);
      frames[count++] = {file_text, Text(name),
                         static_cast<uint32_t>(std::max(python.line_at(code, offset), 0))};
    });
    if (count > 0) return {StackOf({frames, count}), users_only};
  }
  return {};
}

Site PythonCallSite() {
  const Python* python = known_python.load(std::memory_order_acquire);
  if (python == nullptr) python = FindPython();
  // Finalising frees the state of threads that still run.
  if (python == nullptr || python->layout == nullptr || !python->is_initialized() ||
      python->is_finalizing()) {
    return {};
  }
  const Layout& layout = *python->layout;
  const char* frame = python->this_thread_state();
  if (frame != nullptr) frame = Field<const char*>(frame, layout.thread_frame);
  if (frame != nullptr && layout.cframe_frame != kAbsent) {
    frame = Field<const char*>(frame, layout.cframe_frame);
  }
  if (frame == nullptr) return {};

  // A code object's address alone would not do, since it may be freed and reused.
  uint64_t position = 1;
  ForEachFrame(*python, frame, [&](const char* code, int offset) {
    const uint64_t line = Field<uint32_t>(code, layout.code_first_line);
    const uint64_t names =
        Field<uint64_t>(code, layout.code_file) * 31 + Field<uint64_t>(code, layout.code_name);
    position =
        Mix(position, Mix(Mix(Word(code), names), line << 32 | static_cast<uint32_t>(offset)));
  });
  position |= 1;
  if (const Site known = site_by_position.Find(position); known.stack != 0) return known;
  const Site site = DefineSite(*python, frame);
  site_by_position.Set(position, site);
  return site;
}

}  // namespace

[[gnu::flatten]] uint32_t FindCallSite(const Thread& thread) {
  const Site site = PythonCallSite();
  return site.is_users == 0 && thread.runs_autograd ? backward_pass_site.load() : site.stack;
}

void NoteBackwardPass(const Thread& thread) {
  if (!thread.runs_autograd) backward_pass_site = PythonCallSite().stack;
}

}  // namespace gpurewind::recorder::preload
