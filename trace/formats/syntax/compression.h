#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "trace/formats/syntax/input.h"

struct z_stream_s;
struct ZSTD_DCtx_s;

namespace gpurewind::inline trace::formats {

// By gzip or zstd.
bool IsCompressed(std::string_view bytes);

struct Decompressed {
  std::string bytes;
  bool cut_off = false;
};

// Reads every member. A stream that ends early gives what it holds.
class Decompressor {
 public:
  explicit Decompressor(const Input& input);
  ~Decompressor();

  // Appends about that many bytes, or fewer.
  Status Append(std::string& out, size_t bytes);

  bool is_done() const { return is_done_; }
  bool cut_off() const { return cut_off_; }

 private:
  // These answer as zlib does.
  int Step(std::string_view& in, std::span<char>& out);
  Result<int> Inflate(std::string& out, size_t bytes, size_t held_back);

  const Input& input_;
  std::unique_ptr<z_stream_s> stream_;
  ZSTD_DCtx_s* zstd_ = nullptr;  // in its place
  const char* damage_ = nullptr;
  std::string_view rest_;
  size_t zeros_;
  size_t produced_ = 0;
  bool is_done_ = false;
  bool cut_off_ = false;
};

// The same, all at once.
Result<Decompressed> Decompress(const Input& input);

}  // namespace gpurewind::inline trace::formats
