#include "trace/formats/native/redact_paths.h"

#include <fmt/format.h>

#include <regex>

#include "base/lists/source_files.h"
#include "base/secrets/names.h"

namespace gpurewind::inline trace {
namespace {

using secrets::IsAnyOf;
using secrets::IsLetter;

// clang-format off
constexpr std::string_view kPublicPackages[] = {
    "torch", "torchvision", "triton", "jax", "jaxlib", "flax", "orbax", "numpy", "tensorflow",
    "lightning", "lightning_fabric", "pytorch_lightning", "deepspeed", "accelerate", "transformers",
    "safetensors", "datasets", "huggingface_hub", "cupy", "nvidia", "mpi4py", "filelock", "fsspec",
    "requests", "urllib3", "IPython", "ipykernel", "jupyter_client", "jupyter_server", "tornado",
    "zmq", "uvicorn", "uvloop", "peft", "trl", "diffusers", "timm", "bitsandbytes", "torchtitan"};
constexpr std::string_view kPublicLibraries[] = {
    "libc.", "libc-", "libpthread", "libstdc++", "libpython", "libgomp", "ld-linux", "libnccl",
    "libnvidia", "libtorch", "libc10", "libgpurewind", "libcuda.", "libcudart.", "libcudart-",
    "libcublas", "libcudnn", "libcufft", "libcufile", "libcupti", "libcurand", "libcusolver",
    "libcusparse", "libcutensor"};
// clang-format on

// "optimizer.step" and "layers.0.mlp" are labels, so only a known ending makes a word a file.
bool EndsLikeFile(std::string_view word) {
  const size_t dot = word.rfind('.');
  return dot != std::string_view::npos && dot > 0 &&
         IsAnyOf(
             word.substr(dot + 1),
             {"py",       "ipynb", "sh",   "cu",          "cuh",  "cpp",    "cc",      "txt",
              "csv",      "tsv",   "json", "jsonl",       "yaml", "yml",    "toml",    "xml",
              "html",     "pdf",   "docx", "xlsx",        "db",   "sqlite", "parquet", "arrow",
              "tfrecord", "h5",    "hdf5", "npy",         "npz",  "pkl",    "pickle",  "pt",
              "pth",      "ckpt",  "bin",  "safetensors", "gguf", "onnx",   "tar",     "gz",
              "zip",      "zst",   "jpg",  "jpeg",        "png",  "tif",    "tiff",    "webp",
              "dcm",      "nii",   "wav",  "flac",        "mp3",  "mp4",    "rewind",  "chunks"});
}

bool IsRooted(std::string_view word) {
  return (word.size() > 1 && word.starts_with('/')) || word.starts_with("~/") ||
         word.starts_with("./") || word.starts_with("../") || word.starts_with("\\\\") ||
         word.find("://") != std::string_view::npos || word.find(":\\") == 1;
}

// "forward/attention" and "3/100" are no paths.
bool IsRelativePath(std::string_view word) {
  word = word.substr(0, word.find_last_not_of(".:") + 1);
  if (std::ranges::none_of(word, IsLetter)) return false;
  const size_t slash = word.find_first_of("/\\@");
  const size_t dot = word.rfind('.');
  const bool has_ending =
      dot != std::string_view::npos && dot + 1 < word.size() && IsLetter(word[dot + 1]);
  return (slash != std::string_view::npos && has_ending) || std::ranges::count(word, '/') >= 2 ||
         EndsLikeFile(word);
}

}  // namespace

size_t FindPath(std::string_view text) {
  constexpr std::string_view kBetweenWords = " \t\n=\"'`<>()[]{},;";
  size_t slashes = 0;
  // A relative path may have begun in any earlier word, but the first is nearly always a label.
  size_t second_word = std::string_view::npos;
  for (size_t at = 0; (at = text.find_first_not_of(kBetweenWords, at)) != std::string_view::npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kBetweenWords, at) - at);
    const bool has_slash =
        word.find('/') != std::string_view::npos && std::ranges::any_of(word, IsLetter);
    if (IsRooted(word) && slashes == 0) return at;
    if (IsRooted(word) || IsRelativePath(word) || (has_slash && slashes > 0))
      return std::min(at, second_word);
    slashes += has_slash ? 1 : 0;
    second_word =
        std::min(second_word, has_slash ? at : std::min(at + word.size() + 1, text.size()));
    at += word.size();
  }
  return std::string_view::npos;
}

bool IsPublicPath(std::string_view path) { return path == "/" || path == "/dev/shm"; }

std::optional<std::string> PublicFileName(std::string_view path) {
  constexpr std::string_view kPackages = "-packages/";
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (const size_t at = path.rfind(kPackages); at != std::string_view::npos) {
    const std::string_view inner = path.substr(at + kPackages.size());
    if (std::ranges::count(kPublicPackages, inner.substr(0, inner.find('/'))) > 0) {
      return fmt::format("/site-packages/{}", inner);
    }
  } else if (const size_t library = path.rfind("/lib/python3.");
             library != std::string_view::npos) {
    return std::string(path.substr(library));
  } else if (const size_t source = path.rfind("/torch/distributed/");
             source != std::string_view::npos) {
    return std::string(path.substr(source));  // PyTorch, built in place
  }
  const auto begins_name = [&](std::string_view library) { return name.starts_with(library); };
  if (name.find(".so") != std::string_view::npos &&
      std::ranges::any_of(kPublicLibraries, begins_name)) {
    return std::string(name);
  }
  // The recorder's own names, which hold a number or a few letters of a hash.
  static const std::regex generated(
      fmt::format("({}[0-9]{{1,9}}|{}(fx|c[a-z2-7]{{7}}))>", kCellName, kGraphName));
  if (path.starts_with('<') && std::regex_match(path.begin(), path.end(), generated))
    return std::string(path);
  if (path == "<string>" || path == "<stdin>" || (path.starts_with("<frozen ") && path == name)) {
    return std::string(path);
  }
  return std::nullopt;
}

}  // namespace gpurewind::inline trace
