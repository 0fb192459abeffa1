#include "schema/chunk.h"

#include <fmt/format.h>
#include <xxhash.h>
#include <zstd.h>

#include <algorithm>
#include <bit>
#include <cstddef>

#include "schema/chunk_generated.h"

namespace gpurewind::schema {
namespace {

static_assert(std::endian::native == std::endian::little);

struct ChunkHeader {
  char magic[8];
  uint16_t version;
  uint16_t reserved;
  uint32_t stored_size;
  Time first_time;
  Time last_time;
  uint64_t payload_checksum;
  uint64_t header_checksum;  // of all the fields above
};
static_assert(sizeof(ChunkHeader) == 48);

constexpr int kCompressionLevel = 1;

uint64_t HeaderChecksum(const ChunkHeader& header) {
  return XXH3_64bits(&header, offsetof(ChunkHeader, header_checksum));
}

std::optional<ChunkHeader> SoundHeader(std::string_view bytes) {
  ChunkHeader header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(kChunkMagic)) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.header_checksum != HeaderChecksum(header)) return std::nullopt;
  return header;
}

// Whether a chunk begins here and the bytes end within it.
bool IsTorn(std::string_view bytes) {
  if (bytes.size() < sizeof(ChunkHeader)) {
    return kChunkMagic.starts_with(bytes.substr(0, kChunkMagic.size()));
  }
  const std::optional<ChunkHeader> header = SoundHeader(bytes);
  return header && bytes.size() - sizeof(ChunkHeader) < header->stored_size;
}

// Records of these kinds begin with their time.
bool IsTimed(uint16_t kind) {
  return kind == kKindOf<CallEntry> || kind == kKindOf<CallResult> || kind == kKindOf<Activity> ||
         kind == kKindOf<MemoryChange> || kind == kKindOf<RangeBegin> ||
         kind == kKindOf<RangeEnd> || kind == kKindOf<CollectiveCall> ||
         kind == kKindOf<Workspace> || kind == kKindOf<StreamProgress> ||
         kind == kKindOf<ProcessStart> || kind == kKindOf<ProcessEnd>;
}

void SetTimeRange(const Chunk& chunk, ChunkHeader& header) {
  for (const Slice& slice : chunk.slices) {
    slice.ForEach([&](const RecordView& record) {
      Time time = 0;
      if (!IsTimed(record.kind) || record.payload.size() < sizeof time) return;
      std::memcpy(&time, record.payload.data(), sizeof time);
      if (time == 0) return;
      header.first_time = header.first_time == 0 ? time : std::min(header.first_time, time);
      header.last_time = std::max(header.last_time, time);
    });
  }
}

std::optional<Chunk> DecodePayload(std::string_view stored) {
  const uint64_t size = ZSTD_getFrameContentSize(stored.data(), stored.size());
  if (size > kLargestChunk) return std::nullopt;
  std::vector<uint8_t> payload(size);
  if (ZSTD_decompress(payload.data(), size, stored.data(), stored.size()) != size) {
    return std::nullopt;
  }
  flatbuffers::Verifier verifier(payload.data(), payload.size());
  if (!VerifyStoredChunkBuffer(verifier)) return std::nullopt;

  const StoredChunk& table = *GetStoredChunk(payload.data());
  Chunk chunk{{table.session()->str(), table.host()->str(), table.pid(), table.image()},
              table.clock_offset()};
  size_t total = 0;
  for (const StoredSlice* slice : *table.slices()) {
    // Slices that share their bytes could multiply the chunk's size without bound.
    total += slice->records()->size();
    if (total > size) return std::nullopt;
    chunk.slices.push_back({slice->ring(), slice->first_sequence(), slice->records()->str()});
  }
  return chunk;
}

}  // namespace

void Slice::AppendRaw(uint16_t kind, std::string_view head, std::string_view tail) {
  const RecordFrame frame{kind, 0, static_cast<uint32_t>(head.size() + tail.size())};
  const size_t end = records.size() + FramedSize(frame.length);
  records.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(head).append(tail);
  records.resize(end);
}

std::string EncodeChunk(const Chunk& chunk) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<StoredSlice>> slices;
  slices.reserve(chunk.slices.size());
  for (const Slice& slice : chunk.slices) {
    slices.push_back(CreateStoredSlice(builder, slice.ring, slice.first_sequence,
                                       builder.CreateString(slice.records)));
  }
  const auto session = builder.CreateString(chunk.source.session);
  const auto host = builder.CreateString(chunk.source.host);
  builder.Finish(CreateStoredChunk(builder, session, host, chunk.source.pid, chunk.source.image,
                                   chunk.clock_offset, builder.CreateVector(slices)));

  std::string encoded(sizeof(ChunkHeader) + ZSTD_compressBound(builder.GetSize()), '\0');
  char* stored = encoded.data() + sizeof(ChunkHeader);
  const size_t stored_size =
      ZSTD_compress(stored, encoded.size() - sizeof(ChunkHeader), builder.GetBufferPointer(),
                    builder.GetSize(), kCompressionLevel);
  // With room for the bound, only a failed allocation is left.
  if (ZSTD_isError(stored_size)) throw std::bad_alloc();

  ChunkHeader header{.version = kFormatVersion,
                     .stored_size = static_cast<uint32_t>(stored_size),
                     .payload_checksum = XXH3_64bits(stored, stored_size)};
  kChunkMagic.copy(header.magic, sizeof header.magic);
  SetTimeRange(chunk, header);
  header.header_checksum = HeaderChecksum(header);
  std::memcpy(encoded.data(), &header, sizeof header);
  encoded.resize(sizeof header + stored_size);
  return encoded;
}

size_t SizeWithoutTornChunk(std::string_view file) {
  for (size_t at = 0; at < file.size();) {
    if (IsTorn(file.substr(at))) return at;
    const std::optional<ChunkHeader> header = SoundHeader(file.substr(at));
    if (!header) break;
    at += sizeof(ChunkHeader) + header->stored_size;
  }
  return file.size();
}

Result<std::vector<Damage>> DecodeChunks(std::string_view file,
                                         const std::function<void(const Chunk&)>& visit) {
  std::vector<Damage> damage;
  size_t at = 0;
  while (at < file.size()) {
    const std::string_view rest = file.substr(at);
    if (const std::optional<ChunkHeader> header = SoundHeader(rest)) {
      if (header->version > kFormatVersion) {
        return Status::Error(fmt::format(
            "byte {}: format version {} is newer than this gpurewind reads ({}); upgrade it", at,
            header->version, kFormatVersion));
      }
      const std::string_view stored = rest.substr(sizeof(ChunkHeader), header->stored_size);
      if (XXH3_64bits(stored.data(), stored.size()) == header->payload_checksum) {
        if (const std::optional<Chunk> chunk = DecodePayload(stored)) {
          visit(*chunk);
          at += sizeof(ChunkHeader) + stored.size();
          continue;
        }
      }
    }
    // A write that failed half way may be followed by sound chunks, whatever its header says.
    const size_t next = std::min(file.find(kChunkMagic, at + 1), file.size());
    damage.push_back({at, next - at, IsTorn(rest) && next == file.size()});
    at = next;
  }
  return damage;
}

}  // namespace gpurewind::schema
