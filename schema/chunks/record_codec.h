// Codes a chunk's records for zstd. A job repeats itself, so most records differ from an earlier
// one only in a time and perhaps an address: each becomes the number of its shape, and those
// fields go as differences into columns of their own. Any bytes come back as they were.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/records.h"

namespace gpurewind::schema {

// Each has bytes of one character, which zstd codes best apart.
enum Column : uint8_t { kShapeNumbers, kShapes, kAddresses, kLowBytes, kHighBytes, kColumnCount };

using RecordWords = std::array<uint64_t, 8>;  // a frame and the longest record that has a shape

// What the fields of the next record are told against.
struct CodecState {
  uint64_t time = 0;
  uint64_t number = 0;
  uint32_t correlation = 0;
  std::vector<uint64_t> addresses;  // each that differed from the one before it
  std::vector<RecordWords> shapes;
};

class RecordEncoder {
 public:
  // `size` is that of all the framed records to come.
  explicit RecordEncoder(size_t size);

  // Takes the whole records from the front of `records`, and returns how many.
  uint32_t Encode(std::string_view& records, uint64_t first_sequence);

  std::string_view column(size_t index) const { return columns_[index].bytes(); }
  // Over calls, operations, memory and ranges; 0 if there were none.
  Time first_time() const { return first_time_ == kNever ? 0 : first_time_; }
  Time last_time() const { return last_time_; }

 private:
  class Output {
   public:
    void MakeRoom(size_t size);
    void Byte(uint64_t byte) { buffer_[used_++] = static_cast<char>(byte); }
    void Varint(uint64_t value);
    void Append(std::string_view bytes);
    std::string_view bytes() const { return {buffer_.data(), used_}; }

   private:
    std::string buffer_;
    size_t used_ = 0;
  };

  void EncodeShaped(RecordWords& words, uint16_t kind, uint64_t sequence);
  void EncodeDifference(uint64_t value, uint64_t& last);
  void EncodeAddress(uint64_t address);

  std::array<Output, kColumnCount> columns_;
  CodecState state_;
  // By hash: a place in the state's list, plus one. A collision only costs a repeat.
  std::vector<uint32_t> shape_at_;
  std::vector<uint32_t> address_at_;
  Time first_time_ = kNever;
  Time last_time_ = 0;
};

class RecordDecoder {
 public:
  explicit RecordDecoder(const std::array<std::string_view, kColumnCount>& columns)
      : columns_(columns) {}

  // Appends `count` framed records. False if the columns do not hold them.
  bool Decode(uint32_t count, uint64_t first_sequence, std::string& records);

 private:
  std::string_view Take(Column column, size_t size);
  uint64_t Varint(Column column);
  uint64_t DecodeDifference(uint64_t& last);
  uint64_t DecodeAddress();
  void DecodeShaped(RecordWords words, uint64_t sequence, std::string& records);

  std::array<std::string_view, kColumnCount> columns_;
  CodecState state_;
  bool failed_ = false;
};

}  // namespace gpurewind::schema
