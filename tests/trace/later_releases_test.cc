// What this release makes of a later one's traces. The chunks are built from docs/format.md, not by
// the project's writer.
#include <flatbuffers/flatbuffers.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>
#include <zstd.h>

#include "tests/support/files.h"
#include "trace/derived/device_stats.h"
#include "trace/formats/open_trace.h"

namespace gpurewind {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

enum Kind : uint16_t { kCallEntry = 9, kCallResult = 10, kMemoryChange = 13, kGap = 20 };

template <typename... Values>
std::string BytesOf(const Values&... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof values) + ...);
}

std::string Framed(uint16_t kind, const std::string& payload) {
  return BytesOf(kind, uint16_t{0}, static_cast<uint32_t>(payload.size())) + payload +
         std::string((8 - payload.size() % 8) % 8, '\0');
}

// Each table has one field more than version 1 defines, and there is a sixth column.
std::string PayloadWith(const std::string& records) {
  using flatbuffers::FieldIndexToOffset;
  using Table = flatbuffers::Offset<flatbuffers::Table>;
  flatbuffers::FlatBufferBuilder builder;
  const auto text = builder.CreateString("later");
  const auto stored_records = builder.CreateString(records);
  const auto columns = builder.CreateVectorOfStrings({"", "", "", "", "", "later"});

  const auto slice = builder.StartTable();
  builder.AddElement<uint32_t>(FieldIndexToOffset(0), 1);
  builder.AddOffset(FieldIndexToOffset(2), stored_records);
  builder.AddOffset(FieldIndexToOffset(4), text);
  const auto slices = builder.CreateVector({Table(builder.EndTable(slice))});

  const auto chunk = builder.StartTable();
  builder.AddOffset(FieldIndexToOffset(0), text);
  builder.AddOffset(FieldIndexToOffset(1), text);
  builder.AddElement<int32_t>(FieldIndexToOffset(2), 77);
  builder.AddOffset(FieldIndexToOffset(5), slices);
  builder.AddOffset(FieldIndexToOffset(6), columns);
  builder.AddOffset(FieldIndexToOffset(7), text);
  builder.Finish(Table(builder.EndTable(chunk)));

  std::string stored(ZSTD_compressBound(builder.GetSize()), '\0');
  stored.resize(ZSTD_compress(stored.data(), stored.size(), builder.GetBufferPointer(),
                              builder.GetSize(), 3));
  return stored;
}

// With a flag that version 1 does not define, and its spare bytes in use.
std::string ChunkWith(const std::string& records, uint16_t version = 1) {
  const auto hash = [](std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); };
  const std::string payload = PayloadWith(records);
  const std::string header = "\x89GPURWD\n" + BytesOf(version, uint8_t{128}, uint8_t{9},
                                                      static_cast<uint32_t>(payload.size()),
                                                      Time{0}, Time{0}, hash("later\nlater\n77\n0"),
                                                      uint32_t{0}, uint32_t{9}, hash(payload));
  return header + BytesOf(hash(header)) + payload;
}

std::string Entry(CallKind kind) {
  return BytesOf(schema::CallEntry(10, 0, 0, 0, 0, 0, kNoIndex, 0, kind, 0));
}

TEST(LaterReleases, WhatTheyAddIsSkipped) {
  constexpr uint8_t kNewValue = 200;
  const schema::MemoryChange change(11, 512, 1, 1, kNoIndex, 0, 0, 0, 0, MemoryLayer::Direct,
                                    MemoryAction{kNewValue}, 0);
  const Result<Trace> trace = ReadTraceBytes(
      ChunkWith(Framed(28, "a new kind") + Framed(kCallEntry, Entry(CallKind{kNewValue}) + "more") +
                Framed(kMemoryChange, BytesOf(change)) + Framed(65535, "") +
                Framed(kCallResult, BytesOf(schema::CallResult(20, 1, 0, 0)))),
      "file");
  ASSERT_TRUE(trace.ok()) << trace.status().message();
  const Process& process = trace->processes.at(0);
  EXPECT_EQ(process.pid, 77);
  EXPECT_THAT(process.calls, ElementsAre(Call{.start = 10, .end = 20, .device = 0}));
  EXPECT_THAT(process.memory, IsEmpty());
  EXPECT_THAT(trace->warnings, IsEmpty());
  EXPECT_EQ(LostEvents(*trace), 0);
}

TEST(LaterReleases, ANewKindOfGapMakesTheLossUnknown) {
  const Result<Trace> trace = ReadTraceBytes(
      ChunkWith(Framed(kGap, BytesOf(schema::Gap(1, 2, 5, 0, GapKind{200})))), "file");
  EXPECT_THAT(trace->processes.at(0).gaps, ElementsAre(Field(&Gap::end, 2)));
  EXPECT_EQ(LostEvents(*trace), std::nullopt);
}

TEST(LaterReleases, OneChunkOfALaterVersionRefusesTheTrace) {
  const std::string sound = ChunkWith(Framed(kCallEntry, Entry(CallKind::Other)));
  const test::ScratchFolder folder;
  const std::filesystem::path file = folder / "later.77-0.chunks";
  test::WriteFile(file, sound + ChunkWith("", 2));
  for (const std::filesystem::path& path : {file, folder.path()}) {
    EXPECT_EQ(OpenTrace(path).status().message(),
              file.string() + ": byte " + std::to_string(sound.size()) +
                  ": format version 2 is newer than this gpurewind reads (1); upgrade it");
  }
}

}  // namespace
}  // namespace gpurewind
