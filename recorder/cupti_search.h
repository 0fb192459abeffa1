// Finds the CUPTI that belongs to a job, for the recorder and for `doctor` alike. The loader gives
// a library that is loaded to everyone who asks for its name, so loading any other copy could keep
// the job from importing PyTorch later. It needs only glibc.
#pragma once

#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string_view>
#include <utility>

namespace gpurewind::recorder {

// Empty if it would be too long.
struct FixedPath {
  FixedPath() = default;
  FixedPath(std::initializer_list<std::string_view> parts) {
    size_t size = 0;
    for (const std::string_view part : parts) size += part.size();
    if (size >= sizeof text) return;
    char* end = text;
    for (const std::string_view part : parts) {
      end = static_cast<char*>(mempcpy(end, part.data(), part.size()));
    }
  }

  bool exists() const { return access(text, F_OK) == 0; }

  char text[PATH_MAX] = {};
};

inline FixedPath CuptiIn(std::string_view folder, std::string_view subfolder, int major) {
  char name[32];
  std::snprintf(name, sizeof name, "/libcupti.so.%d", major);
  return {folder, subfolder, name};
}

// The first that exists, or an empty path.
inline FixedPath CuptiUnder(std::string_view folder, std::initializer_list<const char*> subfolders,
                            int major) {
  for (const char* subfolder : subfolders) {
    if (FixedPath path = CuptiIn(folder, subfolder, major); path.exists()) return path;
  }
  return {};
}

// As conda and CUDA 13's wheels, CUDA 12's wheels, and the toolkit lay it out.
inline FixedPath CuptiBesideRuntime(std::string_view folder, int major) {
  return CuptiUnder(folder, {"", "/../../cuda_cupti/lib", "/../extras/CUPTI/lib64"}, major);
}

inline FixedPath CuptiInPackages(std::string_view folder, int major) {
  return CuptiUnder(folder, {"/nvidia/cu13/lib", "/nvidia/cuda_cupti/lib", "/torch/lib"}, major);
}

// `program` is sys.executable, and `version` is like "3.11". The order is that of sys.path, which
// cannot be read without the GIL.
inline FixedPath CuptiOfPython(const char* program, std::string_view version, int major) {
  const auto prefix_of = [](std::string_view path) {
    for (int level = 0; level < 2; ++level) {
      const size_t slash = path.rfind('/');
      path.remove_suffix(path.size() - (slash != std::string_view::npos ? slash : 0));
    }
    return path;
  };
  const char* listed = std::getenv("PYTHONPATH");
  for (const char* next = listed; next != nullptr && *next != '\0';) {
    const char* end = strchrnul(next, ':');
    if (FixedPath path = CuptiInPackages({next, end}, major); path.text[0] != '\0') return path;
    next = *end != '\0' ? end + 1 : end;
  }

  const std::string_view own = prefix_of(program);
  const bool is_virtual = FixedPath{own, "/pyvenv.cfg"}.exists();
  const char* home = std::getenv("HOME");
  const FixedPath user{home != nullptr ? home : "", "/.local"};
  FixedPath real;
  const std::string_view base =
      realpath(program, real.text) != nullptr ? prefix_of(real.text) : own;
  for (const std::string_view prefix : {is_virtual ? own : user.text, {user.text}, base}) {
    for (const auto& [before, after] : {std::pair("/lib/python", "/site-packages"),
                                        std::pair("/local/lib/python", "/dist-packages")}) {
      const FixedPath packages{prefix, before, version, after};
      if (FixedPath path = CuptiInPackages(packages.text, major); path.text[0] != '\0') return path;
    }
  }
  const bool is_conda = !is_virtual && FixedPath{base, "/conda-meta"}.exists();
  return is_conda ? CuptiUnder(base, {"/lib"}, major) : FixedPath();
}

}  // namespace gpurewind::recorder
