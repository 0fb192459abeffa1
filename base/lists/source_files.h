// The one rule for whose a Python file is. The job's side uses it too, so nothing here throws.
#pragma once

#include <algorithm>
#include <string_view>

namespace gpurewind {

// From the least telling to the most.
enum class FileKind {
  kFramework,  // the standard library, PyTorch and their like, which only do as they are told
  kLibrary,    // any other package, where a line may be the cause; and compiled graphs
  kUsers,
};

// The names that stand for files with no useful one of their own. A number or hash and ">" follow.
inline constexpr char kCellName[] = "<cell ";
inline constexpr char kGraphName[] = "<compiled graph ";

namespace source_files {

// clang-format off
inline constexpr std::string_view kFrameworks[] = {
    "torch/", "functorch/", "triton/", "jax/", "jaxlib/", "numpy/", "cupy/", "cupyx/",
    "typing_extensions.py", "IPython/", "ipykernel/", "ipykernel_launcher.py", "traitlets/",
    "tornado/", "debugpy/", "_pytest/", "pluggy/", "tqdm/"};
// A profile cuts each path at its entry in sys.path, so there these are known only by name.
inline constexpr std::string_view kStandardLibrary[] = {
    "asyncio/", "concurrent/", "importlib/", "multiprocessing/", "contextlib.py", "copy.py",
    "functools.py", "queue.py", "runpy.py", "threading.py"};
inline constexpr std::string_view kLibraries[] = {
    "accelerate/", "bitsandbytes/", "datasets/", "deepspeed/", "diffusers/", "flash_attn/",
    "lightning/", "lightning_fabric/", "peft/", "pytorch_lightning/", "safetensors/", "timm/",
    "torchvision/", "transformers/", "trl/", "vllm/"};
// PyTorch may be built in place, and a user's folder may be called torch.
inline constexpr std::string_view kInTorch[] = {
    "/torch/_", "/torch/amp/", "/torch/autograd/", "/torch/cuda/", "/torch/distributed/",
    "/torch/functional.py", "/torch/nn/", "/torch/optim/", "/torch/serialization.py",
    "/torch/utils/"};
// clang-format on

// `known` is written with slashes, and a path from Windows matches too.
constexpr bool IsSameLetter(char letter, char known) {
  return letter == known || (letter == '\\' && known == '/');
}

constexpr bool Begins(std::string_view path, std::string_view known) {
  return std::ranges::mismatch(path, known, IsSameLetter).in2 == known.end();
}

constexpr bool BeginsWithAny(std::string_view path, const auto& known) {
  return std::ranges::any_of(known, [&](std::string_view each) { return Begins(path, each); });
}

// What follows the last `part`; empty if there is none.
constexpr std::string_view After(std::string_view path, std::string_view part) {
  return {std::ranges::find_end(path, part, IsSameLetter).end(), path.end()};
}

constexpr std::string_view InStandardLibrary(std::string_view path) {
  for (const std::string_view folder : {"/lib/python3", "/lib64/python3"}) {
    const std::string_view rest = After(path, folder);
    if (const size_t slash = rest.find('/'); slash != std::string_view::npos) {
      return {rest.begin() + slash + 1, rest.end()};
    }
  }
  return path.find('\\') != std::string_view::npos ? After(path, "/Lib/") : std::string_view();
}

constexpr std::string_view InPackages(std::string_view path) {
  for (const std::string_view folder : {"site-packages/", "dist-packages/"}) {
    if (const std::string_view rest = After(path, folder); !rest.empty()) return rest;
  }
  if (BeginsWithAny(path, kFrameworks) || BeginsWithAny(path, kLibraries)) return path;
  for (const std::string_view part : kInTorch) {
    const auto found = std::ranges::search(path, part, IsSameLetter);
    if (!found.empty()) return {found.begin() + 1, path.end()};
  }
  return {};
}

}  // namespace source_files

constexpr std::string_view FileNameOf(std::string_view path) {
  return {path.begin() + (path.find_last_of("/\\") + 1), path.end()};
}

// A package's file from the package's name on, and one of the standard library's likewise.
constexpr std::string_view ShortPath(std::string_view path) {
  std::string_view inner = source_files::InPackages(path);
  if (inner.empty()) inner = source_files::InStandardLibrary(path);
  return inner.empty() ? path : inner;
}

// A few letters that tell one of torch.compile's graphs from another; empty for any other file.
constexpr std::string_view GraphIdOf(std::string_view path) {
  constexpr size_t kHashLength = 52;
  constexpr size_t kLettersKept = 8;
  const std::string_view name = FileNameOf(path);
  if (name.starts_with("<eval_with_key>")) return "fx";
  const bool is_hashed = name.starts_with('c') && name.ends_with(".py") &&
                         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == kHashLength;
  return is_hashed ? std::string_view(name.begin(), name.begin() + kLettersKept)
                   : std::string_view();
}

constexpr bool IsCompiledGraph(std::string_view path) {
  return path.starts_with(kGraphName) || !GraphIdOf(path).empty();
}

// Libraries generate code too, so "<string>" is the user's only in a program given with -c.
constexpr FileKind KindOfFile(std::string_view path, bool program_is_string = true) {
  using source_files::BeginsWithAny;
  if (IsCompiledGraph(path)) return FileKind::kLibrary;
  if (path.starts_with('<')) {
    const bool is_typed = path.starts_with(kCellName) || path.starts_with("<stdin") ||
                          path.find("input") != std::string_view::npos;
    return is_typed || (path == "<string>" && program_is_string) ? FileKind::kUsers
                                                                 : FileKind::kFramework;
  }
  if (const std::string_view inner = source_files::InPackages(path); !inner.empty()) {
    return BeginsWithAny(inner, source_files::kFrameworks) ? FileKind::kFramework
                                                           : FileKind::kLibrary;
  }
  const bool is_installed_command =
      path.find("/bin/") != std::string_view::npos && !path.ends_with(".py");
  return is_installed_command || !source_files::InStandardLibrary(path).empty() ||
                 BeginsWithAny(path, source_files::kStandardLibrary) ||
                 path.find("/torchinductor_") != std::string_view::npos
             ? FileKind::kFramework
             : FileKind::kUsers;
}

constexpr bool IsUsersFile(std::string_view path) { return KindOfFile(path) == FileKind::kUsers; }

}  // namespace gpurewind
