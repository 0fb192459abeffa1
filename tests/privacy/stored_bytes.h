#pragma once

#include <filesystem>
#include <string>

#include "schema/chunks/chunk.h"
#include "tests/support/files.h"

namespace gpurewind::test {

// Every byte that a pack or a trace's folder holds, after decompression.
inline std::string StoredBytes(const std::filesystem::path& trace) {
  std::string bytes;
  if (std::filesystem::is_directory(trace)) {
    for (const auto& file : std::filesystem::directory_iterator(trace)) bytes += StoredBytes(file);
    return bytes;
  }
  const std::string file = ReadFile(trace);
  const auto damage = schema::DecodeChunks(file, [&](const schema::Chunk& chunk) {
    bytes += chunk.source.host + chunk.source.session;
    for (const schema::Slice& slice : chunk.slices) bytes += slice.records;
  });
  for (const schema::Damage& place : *damage) bytes += file.substr(place.offset, place.size);
  return bytes;
}

}  // namespace gpurewind::test
