#include "schema/chunks/record_codec.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace gpurewind::schema {
namespace {

// In the column of shape numbers.
enum : uint8_t { kVerbatim, kNewShape, kFirstShape };
// In the column of addresses; larger codes count back through the earlier addresses.
enum : uint8_t { kSameAddress, kNewAddress };
// Tensors are aligned to 512 bytes.
constexpr int kAlignmentBits = 9;
constexpr size_t kMaxVarint = 10;

// Which words of a record vary, counting its frame as word 0. Word 1 is always a time.
// This is part of the format: a kind's row never changes, and a new row needs a new version.
struct Layout {
  uint8_t size = 0;  // 0 if records of this kind are stored as they are
  uint8_t second_time = 0;
  uint8_t address = 0;
  uint8_t number = 0;
  uint8_t sequence = 0;          // refers to an earlier record of the ring
  uint8_t correlation_half = 0;  // counted in halves of words
  bool dates_chunk = false;
};

constexpr auto kLayouts = [] {
  std::array<Layout, 32> layouts{};
  const auto set = [&]<typename T>(T* /*kind*/, Layout layout) {
    static_assert(sizeof(T) % 8 == 0 && sizeof(T) < sizeof(RecordWords));
    layout.size = sizeof(T);
    layouts[kKindOf<T>] = layout;
  };
  set(static_cast<CallEntry*>(nullptr), {.address = 2, .dates_chunk = true});
  set(static_cast<CallResult*>(nullptr),
      {.sequence = 2, .correlation_half = 7, .dates_chunk = true});
  set(static_cast<Activity*>(nullptr),
      {.second_time = 2, .correlation_half = 10, .dates_chunk = true});
  set(static_cast<MemoryChange*>(nullptr), {.address = 2, .dates_chunk = true});
  set(static_cast<RangeBegin*>(nullptr), {.dates_chunk = true});
  set(static_cast<RangeEnd*>(nullptr), {.sequence = 2, .dates_chunk = true});
  set(static_cast<CollectiveCall*>(nullptr), {.number = 3, .dates_chunk = true});
  set(static_cast<CollapsedCalls*>(nullptr), {.second_time = 2, .number = 3});
  set(static_cast<StreamProgress*>(nullptr), {.second_time = 2});
  set(static_cast<Workspace*>(nullptr), {});
  set(static_cast<Reading*>(nullptr), {.number = 2});
  set(static_cast<Observation*>(nullptr), {});
  set(static_cast<ThreadSample*>(nullptr), {});
  return layouts;
}();

// Null unless the frame is exactly that of a kind with a layout.
const Layout* LayoutOf(uint64_t frame_word) {
  const auto frame = std::bit_cast<RecordFrame>(frame_word);
  if (frame.kind >= kLayouts.size() || frame.reserved != 0 || frame.length == 0) return nullptr;
  return kLayouts[frame.kind].size == frame.length ? &kLayouts[frame.kind] : nullptr;
}

uint64_t ZigZag(uint64_t value) { return value << 1 ^ (0 - (value >> 63)); }
uint64_t UnZigZag(uint64_t code) { return code >> 1 ^ (0 - (code & 1)); }

uint32_t HalfOf(const RecordWords& words, int half) {
  return static_cast<uint32_t>(words[half / 2] >> half % 2 * 32);
}

void SetHalf(RecordWords& words, int half, uint32_t value) {
  words[half / 2] ^= uint64_t{HalfOf(words, half) ^ value} << half % 2 * 32;
}

// A difference, except that 0, which means none, stays 0: a repeat takes the code that 0 leaves.
uint32_t CorrelationCode(uint32_t value, uint32_t last) {
  return value == 0 ? 0 : value == last ? 0 - last : value - last;
}

uint32_t CorrelationFrom(uint32_t code, uint32_t last) {
  return code == 0 ? 0 : code == 0 - last ? last : code + last;
}

size_t Place(uint64_t hash, const std::vector<uint32_t>& table) {
  return (hash * 0x9E37'79B9'7F4A'7C15 >> 40) & (table.size() - 1);
}

}  // namespace

void RecordEncoder::Output::MakeRoom(size_t size) {
  if (buffer_.size() - used_ < size) buffer_.resize(2 * (used_ + size));
}

void RecordEncoder::Output::Varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) Byte(value | 0x80);
  Byte(value);
}

void RecordEncoder::Output::Append(std::string_view bytes) {
  MakeRoom(bytes.size());
  used_ += bytes.copy(buffer_.data() + used_, bytes.size());
}

RecordEncoder::RecordEncoder(size_t size)
    : shape_at_(std::bit_ceil(std::clamp<size_t>(size / 8, 16, 1 << 14))),
      address_at_(shape_at_.size()) {}

uint32_t RecordEncoder::Encode(std::string_view& records, uint64_t first_sequence) {
  constexpr uint32_t kBatch = 64;
  uint32_t count = 0;
  for (; records.size() >= sizeof(RecordFrame); ++count) {
    RecordWords words{};
    std::memcpy(words.data(), records.data(), sizeof(RecordFrame));
    const auto frame = std::bit_cast<RecordFrame>(words[0]);
    const uint64_t size = FramedSize(frame.length);
    if (size > records.size()) break;
    if (count % kBatch == 0) {
      for (Output& column : columns_) column.MakeRoom(kMaxVarint * kBatch * 3);
    }
    if (LayoutOf(words[0]) != nullptr) {
      for (size_t i = 1; i < size / 8; ++i) std::memcpy(&words[i], &records[i * 8], 8);
      EncodeShaped(words, frame.kind, first_sequence + count);
    } else {
      columns_[kShapeNumbers].Byte(kVerbatim);
      columns_[kShapes].Append(records.substr(0, size));
    }
    records.remove_prefix(size);
  }
  return count;
}

void RecordEncoder::EncodeShaped(RecordWords& words, uint16_t kind, uint64_t sequence) {
  const Layout& layout = kLayouts[kind];
  if (const auto time = static_cast<Time>(words[1]);
      layout.dates_chunk && time > 0 && time != kNever) {
    first_time_ = std::min(first_time_, time);
    last_time_ = std::max(last_time_, time);
  }
  const auto take = [&](int word) { return std::exchange(words[word], 0); };
  EncodeDifference(take(1), state_.time);
  if (layout.second_time != 0) EncodeDifference(take(layout.second_time), state_.time);
  if (layout.number != 0) EncodeDifference(take(layout.number), state_.number);
  // Whether there is an address belongs to the shape.
  if (layout.address != 0 && words[layout.address] != 0) {
    EncodeAddress(std::exchange(words[layout.address], 1));
  }
  if (layout.sequence != 0) words[layout.sequence] = sequence - words[layout.sequence];
  if (layout.correlation_half != 0) {
    const uint32_t value = HalfOf(words, layout.correlation_half);
    SetHalf(words, layout.correlation_half, CorrelationCode(value, state_.correlation));
    if (value != 0) state_.correlation = value;
  }

  uint64_t hash = 0;
  for (const uint64_t word : words) hash = std::rotl(hash, 23) * 5 + word;
  uint32_t& known = shape_at_[Place(hash ^ hash >> 32, shape_at_)];
  if (known != 0 && state_.shapes[known - 1] == words) {
    return columns_[kShapeNumbers].Varint(kFirstShape + known - 1);
  }
  state_.shapes.push_back(words);
  known = static_cast<uint32_t>(state_.shapes.size());
  columns_[kShapeNumbers].Byte(kNewShape);
  columns_[kShapes].Append({reinterpret_cast<const char*>(words.data()), FramedSize(layout.size)});
}

// The low byte of a time is noise, and the rest is not.
void RecordEncoder::EncodeDifference(uint64_t value, uint64_t& last) {
  const uint64_t difference = value - std::exchange(last, value);
  columns_[kLowBytes].Byte(difference);
  columns_[kHighBytes].Varint(ZigZag(static_cast<int64_t>(difference) >> 8));
}

void RecordEncoder::EncodeAddress(uint64_t address) {
  std::vector<uint64_t>& earlier = state_.addresses;
  Output& out = columns_[kAddresses];
  const uint64_t last = earlier.empty() ? 0 : earlier.back();
  if (address == last) return out.Byte(kSameAddress);
  uint32_t& known = address_at_[Place(address, address_at_)];
  if (known != 0 && earlier[known - 1] == address) {
    out.Varint(kNewAddress + earlier.size() - known);
  } else {
    out.Byte(kNewAddress);
    out.Varint(ZigZag(std::rotr(address, kAlignmentBits) - std::rotr(last, kAlignmentBits)));
  }
  earlier.push_back(address);
  known = static_cast<uint32_t>(earlier.size());
}

bool RecordDecoder::Decode(uint32_t count, uint64_t first_sequence, std::string& records) {
  for (uint32_t index = 0; index < count && !failed_; ++index) {
    const uint64_t code = Varint(kShapeNumbers);
    if (code >= kFirstShape) {
      if (code - kFirstShape >= state_.shapes.size()) return false;
      DecodeShaped(state_.shapes[code - kFirstShape], first_sequence + index, records);
      continue;
    }
    RecordWords words{};
    columns_[kShapes].copy(reinterpret_cast<char*>(words.data()), sizeof(RecordFrame));
    const std::string_view record =
        Take(kShapes, FramedSize(std::bit_cast<RecordFrame>(words[0]).length));
    if (code == kVerbatim) {
      records.append(record);
      continue;
    }
    if (failed_ || LayoutOf(words[0]) == nullptr) return false;
    record.copy(reinterpret_cast<char*>(words.data()), sizeof words);
    state_.shapes.push_back(words);
    DecodeShaped(words, first_sequence + index, records);
  }
  return !failed_;
}

void RecordDecoder::DecodeShaped(RecordWords words, uint64_t sequence, std::string& records) {
  const Layout& layout = kLayouts[std::bit_cast<RecordFrame>(words[0]).kind];
  words[1] = DecodeDifference(state_.time);
  if (layout.second_time != 0) words[layout.second_time] = DecodeDifference(state_.time);
  if (layout.number != 0) words[layout.number] = DecodeDifference(state_.number);
  if (layout.address != 0 && words[layout.address] != 0) words[layout.address] = DecodeAddress();
  if (layout.sequence != 0) words[layout.sequence] = sequence - words[layout.sequence];
  if (layout.correlation_half != 0) {
    const uint32_t value =
        CorrelationFrom(HalfOf(words, layout.correlation_half), state_.correlation);
    SetHalf(words, layout.correlation_half, value);
    if (value != 0) state_.correlation = value;
  }
  records.append(reinterpret_cast<const char*>(words.data()), FramedSize(layout.size));
}

uint64_t RecordDecoder::DecodeDifference(uint64_t& last) {
  const std::string_view low = Take(kLowBytes, 1);
  return last += UnZigZag(Varint(kHighBytes)) << 8 | (failed_ ? 0 : static_cast<uint8_t>(low[0]));
}

uint64_t RecordDecoder::DecodeAddress() {
  std::vector<uint64_t>& earlier = state_.addresses;
  uint64_t address = earlier.empty() ? 0 : earlier.back();
  const uint64_t code = Varint(kAddresses);
  if (code == kSameAddress) return address;
  if (code == kNewAddress) {
    address = std::rotl(std::rotr(address, kAlignmentBits) + UnZigZag(Varint(kAddresses)),
                        kAlignmentBits);
  } else if (code <= earlier.size()) {
    address = earlier[earlier.size() - code];
  } else {
    failed_ = true;
  }
  earlier.push_back(address);
  return address;
}

std::string_view RecordDecoder::Take(Column column, size_t size) {
  std::string_view& rest = columns_[column];
  failed_ |= size > rest.size();
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(taken.size());
  return taken;
}

uint64_t RecordDecoder::Varint(Column column) {
  std::string_view& rest = columns_[column];
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  failed_ = true;
  return 0;
}

}  // namespace gpurewind::schema
