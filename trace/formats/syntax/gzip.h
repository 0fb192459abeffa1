#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "trace/formats/syntax/input.h"

struct z_stream_s;

namespace gpurewind::formats {

inline constexpr std::string_view kGzipMagic = "\x1f\x8b";

struct Decompressed {
  std::string bytes;
  bool cut_off = false;
};

// Reads every member. A stream that ends early gives what it holds.
class Inflater {
 public:
  explicit Inflater(const Input& input);
  ~Inflater();

  // Appends about that many bytes, or fewer.
  Status Append(std::string& out, size_t bytes);

  bool is_done() const { return is_done_; }
  bool cut_off() const { return cut_off_; }

 private:
  // Returns zlib's result.
  Result<int> Inflate(std::string& out, size_t bytes, size_t held_back);

  const Input& input_;
  std::unique_ptr<z_stream_s> stream_;
  std::string_view rest_;
  size_t zeros_;
  size_t produced_ = 0;
  bool is_done_ = false;
  bool cut_off_ = false;
};

// The same, all at once.
Result<Decompressed> Gunzip(const Input& input);

}  // namespace gpurewind::formats
