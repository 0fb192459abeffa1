#include "trace/formats/native/native.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include <cstring>
#include <random>

#include "schema/chunks/trace_folder.h"
#include "schema/rings/ring_layout.h"
#include "tests/support/files.h"
#include "tests/support/job_builder.h"
#include "trace/derived/device_stats.h"
#include "trace/derived/series.h"

namespace gpurewind {
namespace {

using test::JobBuilder;
using testing::ElementsAre;
using testing::Field;

// Names get other numbers when read back, so they are replaced by numbers from one table.
Process WithCommonNames(Process process, const Names& from, Names& common) {
  const auto text = [&](StringId& id) { id = common.Intern(from[id]); };
  const auto stack = [&](StackId& id) {
    std::vector<Frame> frames(from.stack(id).begin(), from.stack(id).end());
    for (Frame& frame : frames) text(frame.file), text(frame.function);
    id = common.InternStack(frames);
  };
  text(process.host), text(process.command);
  for (Device& row : process.devices) text(row.name), text(row.uuid);
  for (Thread& row : process.threads) text(row.name);
  for (Call& row : process.calls) text(row.name), stack(row.stack);
  for (Operation& row : process.operations) text(row.name);
  for (MemoryEvent& row : process.memory) stack(row.stack);
  for (Range& row : process.ranges) text(row.name), stack(row.stack);
  for (Communicator& row : process.communicators) text(row.name);
  for (Collective& row : process.collectives) {
    text(row.name), text(row.data_type), text(row.shapes), stack(row.stack);
  }
  for (WorkspaceEvent& row : process.workspaces) text(row.name);
  for (Gap& row : process.gaps) text(row.reason);
  for (CollapsedCalls& row : process.collapsed_calls) text(row.name), stack(row.stack);
  for (Trend& row : process.trends) text(row.name), stack(row.stack);
  for (Attachment& row : process.attachments) text(row.name);
  return process;
}

Trace RandomTrace(uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&](uint32_t end) { return static_cast<int32_t>(random() % end); };
  Trace trace{{.facts = {{"origin", "test"}}}};
  const auto name = [&] { return trace.names.Intern("n\xFF" + std::to_string(below(20))); };
  for (int rank = 0; rank < 3; ++rank) {
    JobBuilder job(trace, 3, 2);
    Process& process = job.process;
    if (below(2) == 0) process.pid = below(2), process.exit_code = below(2), process.end = 5;
    process.rank = rank;
    process.attempt = below(3);
    process.host = name();
    process.facts["key"] = "value";
    process.devices[0] = {0, name(), name(), 1 << 30};
    for (Time now = 0; now < 300; now += below(3)) {
      job.thread = below(2);
      const StackId stack = trace.names.InternStack({{name(), name(), 7}, {name(), 0, 9}});
      job.Launch(below(3), now, now + below(9), now + 10);
      process.calls.back().stack = stack;
      if (below(9) == 0) process.calls.back().end = kNever;
      if (below(9) == 0) process.operations.back().call = kNoIndex;
      if (below(5) == 0) job.AllReduce(below(2), now, 1, now, now + 2, now + 3);
      job.Memory(static_cast<MemoryAction>(below(16)), now, below(5), below(100), below(3));
      process.memory.back().stack = stack;
      if (below(5) == 0) process.memory.back().thread = kNoIndex;
      process.ranges.push_back(
          {now, below(5) == 0 ? kNever : now + 4, name(), stack, job.thread, 3});
      process.workspaces.push_back({now, 4, below(99), name(), 1, WorkspaceAction::Supplied});
      process.progress.push_back({now, now / 2, 2});
      process.collapsed_calls.push_back({now, now + 2, 50, name(), stack, job.thread, 1, 600});
      process.trends.push_back({now, below(9) - 1, below(99), 3, name(), stack, 0});
      process.attachments.push_back({now, 77, name(), std::string(below(12), '\0')});
    }
    process.gaps.push_back({3, kNever, 12, name(), GapKind::NoDeviceTimes});
    process.communicators.push_back({99, name(), 1, 3, 0, {4, 5, 6}});
    trace.processes.push_back(process);
  }
  Normalize(trace);
  return trace;
}

TEST(StoredTrace, ComesBackWhole) {
  for (uint32_t seed = 0; seed < 10; ++seed) {
    const test::ScratchFolder folder;
    const Trace written = RandomTrace(seed);
    ASSERT_TRUE(WriteNative(written, folder / "t", false).ok());
    const Result<Trace> read = ReadNativeFolder(folder / "t");
    ASSERT_TRUE(read.ok());
    EXPECT_EQ(read->facts, written.facts);
    ASSERT_EQ(read->processes.size(), 3);
    Names common;
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(WithCommonNames(read->processes[i], read->names, common) ==
                  WithCommonNames(written.processes[i], written.names, common))
          << "seed " << seed;
    }
  }
}

TEST(StoredTrace, KeepsWhatEachSupervisorSaw) {
  const test::ScratchFolder folder;
  Trace written;
  for (int32_t index = 0; index < 12; ++index) {
    const StringId host = written.names.Intern("node" + std::to_string(index));
    written.sessions.push_back({.host = host,
                                .facts = {{"session.number", std::to_string(index)}},
                                .readings = {{5, index, host}},
                                .observations = {{6, 9, host, host, index}},
                                .thread_samples = {{7, 100 + index}}});
    written.processes.push_back({{.rank = index, .session = static_cast<Index>(11 - index)}});
  }
  ASSERT_TRUE(WriteNative(written, folder / "t", false).ok());
  const Result<Trace> read = ReadNativeFolder(folder / "t");
  ASSERT_TRUE(read.ok());
  EXPECT_TRUE(read->facts.empty());
  ASSERT_EQ(read->sessions.size(), 12);
  for (int32_t index = 0; index < 12; ++index) {
    const Session& session = read->sessions[index];
    const StringId host = session.host;
    EXPECT_EQ(read->names[host], "node" + std::to_string(index));
    EXPECT_EQ(session.facts, written.sessions[index].facts);
    EXPECT_THAT(session.readings, ElementsAre(Reading{5, index, host}));
    EXPECT_THAT(session.observations, ElementsAre(Observation{6, 9, host, host, index}));
    EXPECT_THAT(session.thread_samples, ElementsAre(ThreadSample{7, 100 + index}));
    EXPECT_EQ(read->processes.at(index).session, 11 - index);
  }
}

// What a recorder leaves: calls, and little else. Times are microseconds.
class Recording : public testing::Test {
 protected:
  void SetUp() override {
    definitions_.Append(schema::Blob(1), "kernel");
    for (uint32_t index = 0; index < 2; ++index) {
      definitions_.Append(schema::StreamInfo(index + 7, index, 0, 0, 0));
    }
    Add(schema::ThreadStart(42, 0));
  }

  template <typename T>
  void Add(const T& record) {
    slices_.back().Append(record);
    ++sequence_;
  }

  void AddCall(CallKind kind, Time start, Time end, uint32_t stream, uint32_t correlation = 0,
               uint64_t object = 0) {
    Add(schema::CallEntry(start * 1000, object, 1, 1, 1, 0, stream, 0, kind, 0));
    Add(schema::CallResult(end * 1000, sequence_ - 1, 0, correlation));
  }

  void AddActivity(Time start, Time end, uint32_t correlation) {
    Add(schema::Activity(start * 1000, end * 1000, 1, 7, correlation, 1, kNoIndex, 0,
                         OperationKind::Kernel, Timing::Measured));
  }

  void AddPoolEvent(MemoryAction action, Time time, uint64_t address, uint32_t stream) {
    Add(schema::MemoryChange(time * 1000, address, action == MemoryAction::Allocate ? 100 : -1, -1,
                             stream, 0, 0, 0, 0, MemoryLayer::Pool, action, 0));
  }

  void Lose(uint64_t records) { slices_.push_back({1, sequence_ += records}); }

  std::string Bytes() {
    schema::Chunk chunk{{"session", "host", 10, 1}, 0, slices_};
    chunk.slices.insert(chunk.slices.begin(), definitions_);
    return EncodeChunk(chunk);
  }

  const Process& Read(const std::string& bytes) {
    trace_ = *ReadNativeBytes(bytes, "file");
    return trace_.processes.at(0);
  }

  schema::Slice definitions_{schema::kDefinitionRing};
  std::vector<schema::Slice> slices_{{1}};
  uint64_t sequence_ = 0;
  Trace trace_;
};

TEST_F(Recording, AChunkSealedTwiceCountsOnceAndUnknownRecordsAreOneCountedGap) {
  AddCall(CallKind::Kernel, 10, 11, 0);
  slices_.back().AppendRaw(999, "of an unknown kind");
  ++sequence_;
  Add(schema::CallEntry(15'000, 0, 0, 1, 0, 0, 0, 0, CallKind{200}, 0));
  Add(schema::CallEntry(20'000, 0, 0, 1, 0, 0, 0, 0, CallKind::StreamSynchronize, 0));
  const Process& process = Read(Bytes() + Bytes());
  EXPECT_THAT(process.calls, ElementsAre(Field(&Call::end, 11'000), Field(&Call::end, kNever)));
  EXPECT_THAT(process.gaps, ElementsAre(Field(&Gap::count, 2)));
  EXPECT_EQ(LostEvents(trace_), 2);
}

// The header's version is at byte 8, and its own checksum at 56.
TEST_F(Recording, OneChunkOfALaterVersionRefusesTheTrace) {
  AddCall(CallKind::Kernel, 10, 11, 0);
  const std::string sound = Bytes();
  std::string later = sound;
  later[8] = 2;
  const uint64_t checksum = XXH3_64bits(later.data(), 56);
  std::memcpy(later.data() + 56, &checksum, sizeof checksum);
  EXPECT_EQ(ReadNativeBytes(sound + later, "file").status().message(),
            "file: byte " + std::to_string(sound.size()) +
                ": format version 2 is newer than this gpurewind reads (1); upgrade it");
}

TEST_F(Recording, OverwrittenRecordsAreACountedGapAndNoCallIsLeftOpenByIt) {
  Add(schema::CallEntry(10'000, 0, 0, 1, 0, 0, 0, 0, CallKind::StreamSynchronize, 0));
  Lose(25);
  AddCall(CallKind::Kernel, 90, 91, 0);
  const Process& process = Read(Bytes());
  EXPECT_THAT(process.gaps, ElementsAre(Gap{10'000, 90'000, 25}));
  EXPECT_NE(process.calls[0].end, kNever);
  EXPECT_EQ(LostEvents(trace_), 25);
}

TEST_F(Recording, DamageMakesTheLossUnknownRatherThanZero) {
  AddCall(CallKind::Kernel, 10, 11, 0);
  Read("garbage" + Bytes());
  EXPECT_EQ(LostEvents(trace_), std::nullopt);
  EXPECT_THAT(trace_.warnings, ElementsAre("file: skipped 7 damaged bytes at byte 0"));
}

TEST_F(Recording, ActivitiesJoinTheirCallsAndUndeliveredOnesTakeAsLongAsTheirLike) {
  AddCall(CallKind::Kernel, 10, 11, 0, 5);
  AddCall(CallKind::Kernel, 12, 13, 0, 6);
  AddActivity(20, 320, 5);
  const Process& process = Read(Bytes());
  EXPECT_THAT(
      process.operations,
      ElementsAre(Operation{20'000, 320'000, 1, trace_.names.Intern("kernel"), 0, 0},
                  testing::AllOf(Field(&Operation::start, 320'000), Field(&Operation::end, 620'000),
                                 Field(&Operation::timing, Timing::Estimated))));
}

TEST_F(Recording, WithNoDeviceTimesWorkFillsTheTimeThatTheHostWaited) {
  // Two kernels on each of two streams, the second waiting for the first.
  AddCall(CallKind::Kernel, 10, 11, 0);
  AddCall(CallKind::Kernel, 12, 13, 0);
  AddCall(CallKind::EventRecord, 14, 15, 0, 0, 77);
  AddCall(CallKind::StreamWaitEvent, 16, 17, 1, 0, 77);
  AddCall(CallKind::Kernel, 18, 19, 1);
  AddCall(CallKind::Kernel, 20, 21, 1);
  AddCall(CallKind::StreamSynchronize, 22, 4015, 1);
  AddCall(CallKind::Kernel, 5000, 5001, 0);
  const Process& process = Read(Bytes());
  ASSERT_EQ(process.operations.size(), 5);
  for (const Operation& operation : process.operations) {
    EXPECT_EQ(operation.timing, Timing::Estimated);
    EXPECT_NEAR(operation.end - operation.start, 1'000'000, 1000);
  }
  EXPECT_NEAR(process.operations[3].end, 4'015'000, 1000);
}

TEST_F(Recording, APoolFreeAwaitsItsStreamUnlessTheMemoryIsHandedOutAgain) {
  AddPoolEvent(MemoryAction::Allocate, 1, 0x1000, 0);
  AddPoolEvent(MemoryAction::Allocate, 2, 0x2000, 0);
  AddCall(CallKind::Kernel, 10, 11, 0, 5);
  AddActivity(20, 500, 5);
  AddPoolEvent(MemoryAction::FreeRequested, 30, 0x1000, 0);
  AddPoolEvent(MemoryAction::FreeRequested, 31, 0x2000, 0);
  AddPoolEvent(MemoryAction::Allocate, 40, 0x2000, 0);
  const Series awaiting = *DeviceMemory(Read(Bytes()), 0).awaiting;
  EXPECT_THAT(awaiting.times, ElementsAre(30'000, 31'000, 40'000, 500'000));
  EXPECT_THAT(awaiting.values, ElementsAre(100, 200, 100, 0));
}

}  // namespace
}  // namespace gpurewind
