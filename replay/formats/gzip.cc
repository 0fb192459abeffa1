#include "replay/formats/gzip.h"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "replay/formats/input_limits.h"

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

Result<Decompressed> Gunzip(const Input& input) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) {
    return input.ErrorAtByte(0, "not enough memory to decompress it");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);

  Decompressed out;
  if (const size_t stated = StatedSize(input.bytes);
      stated / kLargestExpansion <= input.bytes.size()) {
    out.bytes.reserve(stated + kStep);
  }
  // Zeros at the end are either part of the trailer, or what a crash left unwritten. They are
  // offered last, and count only if they complete the stream.
  const size_t zeros = input.bytes.size() - (input.bytes.find_last_not_of('\0') + 1);
  std::optional<size_t> size_before_zeros;
  std::string_view rest = input.bytes;
  while (true) {
    const size_t offered = std::min(rest.size() - (size_before_zeros ? 0 : zeros), kStep);
    const size_t filled = out.bytes.size();
    out.bytes.resize(filled + kStep);
    stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(out.bytes.data() + filled);
    stream.avail_out = kStep;
    const int result = inflate(&stream, Z_NO_FLUSH);
    out.bytes.resize(out.bytes.size() - stream.avail_out);
    rest.remove_prefix(offered - stream.avail_in);

    // Measured against what has been consumed, so that a bomb is refused at its start.
    const size_t consumed = input.bytes.size() - rest.size();
    if (out.bytes.size() > kExpansionAllowance + consumed * kLargestExpansion) {
      return input.ErrorAtByte(
          consumed, fmt::format("it expands more than {} times, which is the limit; if it is a "
                                "trace, decompress it first",
                                kLargestExpansion));
    }
    if (result == Z_STREAM_END) {
      if (rest.find_first_not_of(kPadding) == std::string_view::npos) return out;
      inflateReset(&stream);
    } else if (result == Z_BUF_ERROR && !size_before_zeros) {
      size_before_zeros = out.bytes.size();
    } else if (size_before_zeros) {
      out.bytes.resize(*size_before_zeros);
      out.cut_off = true;
      return out;
    } else if (result != Z_OK) {
      return input.ErrorAtByte(
          consumed, fmt::format("damaged gzip data ({})", stream.msg ? stream.msg : "no detail"));
    }
  }
}

}  // namespace gpurewind::formats
