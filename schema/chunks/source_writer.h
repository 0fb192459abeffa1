#pragma once

#include <functional>
#include <map>
#include <string>

#include "schema/chunks/chunk.h"

namespace gpurewind::schema {

using ChunkSink = std::function<Status(const Chunk&)>;

// Builds one source's chunks from records that come from no ring.
class SourceWriter {
 public:
  SourceWriter(ChunkSink store, Source source, Time clock_offset)
      : store_(std::move(store)), chunk_{std::move(source), clock_offset} {}

  // Returns the record's sequence number.
  template <typename T>
  uint64_t Write(uint32_t ring, const T& record, std::string_view tail = {}) {
    Slice& slice = SliceFor(ring);
    slice.Append(record, tail);
    pending_bytes_ += sizeof(T) + tail.size();
    return next_sequence_[ring]++;
  }

  // Defines a Blob, once for each distinct text.
  uint32_t Text(std::string_view text);

  // Stores what has been written. After a failure it is kept, and offered again.
  Status Flush();
  Status FlushIfLarge();
  // What Flush would store.
  const Chunk& pending() const { return chunk_; }

 private:
  Slice& SliceFor(uint32_t ring);

  ChunkSink store_;
  Chunk chunk_;
  size_t pending_bytes_ = 0;
  std::map<uint32_t, uint64_t> next_sequence_;
  std::map<std::string, uint32_t, std::less<>> texts_;
};

}  // namespace gpurewind::schema
