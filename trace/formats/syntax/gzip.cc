#include "trace/formats/syntax/gzip.h"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/tables.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::formats {
namespace {

constexpr size_t kStep = 256 << 10;
constexpr std::string_view kPadding{"\0 \t\r\n", 5};

// The trailer states the size, modulo 4 GiB. It is only a hint: the file may be cut off.
size_t StatedSize(std::string_view file) {
  uint32_t size = 0;
  if (file.size() >= sizeof size) {
    std::memcpy(&size, file.data() + file.size() - sizeof size, sizeof size);
  }
  return size;
}

}  // namespace

Inflater::Inflater(const Input& input)
    : input_(input),
      stream_(std::make_unique<z_stream>()),
      rest_(input.bytes),
      zeros_(rest_.size() - WithoutTrailingZeros(rest_).size()) {
  if (inflateInit2(stream_.get(), MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

Result<int> Inflater::Inflate(std::string& out, size_t bytes, size_t held_back) {
  const size_t offered = std::min(rest_.size() - std::min(held_back, rest_.size()), kStep);
  const size_t filled = out.size();
  out.resize(filled + bytes);
  stream_->next_in = reinterpret_cast<const Bytef*>(rest_.data());
  stream_->avail_in = offered;
  stream_->next_out = reinterpret_cast<Bytef*>(out.data() + filled);
  stream_->avail_out = bytes;
  const int result = inflate(stream_.get(), Z_NO_FLUSH);
  out.resize(out.size() - stream_->avail_out);
  rest_.remove_prefix(offered - stream_->avail_in);
  produced_ += out.size() - filled;

  // Measured against what has been consumed, so that a bomb is refused at its start.
  const size_t consumed = input_.bytes.size() - rest_.size();
  if (produced_ <= kExpansionAllowance + consumed * kLargestExpansion) return result;
  return input_.ErrorAtByte(
      consumed, fmt::format("it expands more than {} times, which is the limit; if it is a "
                            "trace, decompress it first",
                            kLargestExpansion));
}

Status Inflater::Append(std::string& out, size_t bytes) {
  // Zeros at the end are either part of the trailer, or what a crash left unwritten. They are
  // offered last, and count only if they complete the stream.
  ASSIGN_OR_RETURN(int result, Inflate(out, bytes, zeros_));
  if (result == Z_BUF_ERROR) {
    const size_t size_before_zeros = out.size();
    ASSIGN_OR_RETURN(result, Inflate(out, kStep, 0));
    is_done_ = true;
    cut_off_ = result != Z_STREAM_END;
    if (cut_off_) out.resize(size_before_zeros);
  } else if (result == Z_STREAM_END) {
    is_done_ = rest_.find_first_not_of(kPadding) == std::string_view::npos;
    inflateReset(stream_.get());
  } else if (result != Z_OK) {
    return input_.ErrorAtByte(
        input_.bytes.size() - rest_.size(),
        fmt::format("damaged gzip data ({})", stream_->msg ? stream_->msg : "no detail"));
  }
  return {};
}

Result<Decompressed> Gunzip(const Input& input) {
  Decompressed out;
  if (const size_t stated = StatedSize(input.bytes);
      stated / kLargestExpansion <= input.bytes.size()) {
    out.bytes.reserve(stated + kStep);
    PreferHugePages(out.bytes.data(), stated);
  }
  Inflater inflater(input);
  while (!inflater.is_done()) RETURN_IF_ERROR(inflater.Append(out.bytes, kStep));
  out.cut_off = inflater.cut_off();
  return out;
}

}  // namespace gpurewind::formats
