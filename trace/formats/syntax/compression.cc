#include "trace/formats/syntax/compression.h"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "trace/formats/syntax/huge_pages.h"
#include "trace/formats/syntax/input_limits.h"

namespace gpurewind::inline trace::formats {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr size_t kStep = 256 << 10;
constexpr std::string_view kPadding{"\0 \t\r\n", 5};

// pzstd begins with a skippable frame.
bool IsZstd(std::string_view bytes) {
  uint32_t magic = 0;
  bytes.copy(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == ZSTD_MAGICNUMBER ||
         (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

// gzip's trailer states the size, modulo 4 GiB. It is only a hint: the file may be cut off.
size_t StatedSize(std::string_view file) {
  uint32_t size = 0;
  if (file.size() >= sizeof size) {
    std::memcpy(&size, file.data() + file.size() - sizeof size, sizeof size);
  }
  return size;
}

}  // namespace

bool IsCompressed(std::string_view bytes) { return bytes.starts_with(kGzipMagic) || IsZstd(bytes); }

Decompressor::Decompressor(const Input& input)
    : input_(input),
      stream_(std::make_unique<z_stream>()),
      rest_(input.bytes),
      zeros_(rest_.size() - WithoutTrailingZeros(rest_).size()) {
  if (inflateInit2(stream_.get(), MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  if (!IsZstd(rest_)) return;
  zstd_ = ZSTD_createDCtx();
  // For `zstd --long`. The window takes memory only as it fills, which the expansion limit bounds.
  ZSTD_DCtx_setParameter(zstd_, ZSTD_d_windowLogMax,
                         ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
}

Decompressor::~Decompressor() {
  inflateEnd(stream_.get());
  ZSTD_freeDCtx(zstd_);
}

int Decompressor::Step(std::string_view& in, std::span<char>& out) {
  if (zstd_ != nullptr) {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t wanted = ZSTD_decompressStream(zstd_, &to, &from);
    in.remove_prefix(from.pos);
    out = out.subspan(to.pos);
    damage_ = ZSTD_getErrorName(wanted);
    if (ZSTD_isError(wanted) != 0) return Z_DATA_ERROR;
    return wanted == 0 ? Z_STREAM_END : from.pos + to.pos > 0 ? Z_OK : Z_BUF_ERROR;
  }
  stream_->next_in = reinterpret_cast<const Bytef*>(in.data());
  stream_->avail_in = in.size();
  stream_->next_out = reinterpret_cast<Bytef*>(out.data());
  stream_->avail_out = out.size();
  const int result = inflate(stream_.get(), Z_NO_FLUSH);
  in.remove_prefix(in.size() - stream_->avail_in);
  out = out.last(stream_->avail_out);
  damage_ = stream_->msg;
  return result;
}

Result<int> Decompressor::Inflate(std::string& out, size_t bytes, size_t held_back) {
  const size_t offered = std::min(rest_.size() - std::min(held_back, rest_.size()), kStep);
  const size_t filled = out.size();
  out.resize(filled + bytes);
  std::string_view unread = rest_.substr(0, offered);
  std::span<char> room(out.data() + filled, bytes);
  const int result = Step(unread, room);
  out.resize(out.size() - room.size());
  rest_.remove_prefix(offered - unread.size());
  produced_ += out.size() - filled;

  // Measured against what has been consumed, so that a bomb is refused at its start.
  const size_t consumed = input_.bytes.size() - rest_.size();
  if (produced_ <= kExpansionAllowance + consumed * kMaxExpansion) return result;
  return input_.ErrorAtByte(
      consumed, fmt::format("it expands more than {} times, which is the limit; if it is a "
                            "trace, decompress it first",
                            kMaxExpansion));
}

Status Decompressor::Append(std::string& out, size_t bytes) {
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
    return input_.ErrorAtByte(input_.bytes.size() - rest_.size(),
                              fmt::format("damaged {} data ({})", zstd_ ? "zstd" : "gzip",
                                          damage_ ? damage_ : "no detail"));
  }
  return {};
}

Result<Decompressed> Decompress(const Input& input) {
  Decompressed out;
  if (const size_t stated = StatedSize(input.bytes);
      input.bytes.starts_with(kGzipMagic) && stated / kMaxExpansion <= input.bytes.size()) {
    out.bytes.reserve(stated + kStep);
    PreferHugePages(out.bytes.data(), stated);
  }
  Decompressor decompressor(input);
  while (!decompressor.is_done()) RETURN_IF_ERROR(decompressor.Append(out.bytes, kStep));
  out.cut_off = decompressor.cut_off();
  return out;
}

}  // namespace gpurewind::inline trace::formats
