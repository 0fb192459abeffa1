#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "tests/support/files.h"
#include "tests/trace/formats/samples.h"
#include "trace/derived/series.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr Time kBase = 1'700'000'000'000'000'000;

std::string Profile() { return Fixture("profile.json"); }

TEST(Kineto, MapsCallsToKinds) {
  const Trace trace = Read(Profile());
  const Process& process = trace.processes.at(0);
  std::vector<CallKind> kinds;
  kinds.reserve(process.calls.size());
  for (const Call& call : process.calls) kinds.push_back(call.kind);
  // The driver call is part of the first, and the last launch has no operation.
  ASSERT_THAT(kinds, ElementsAre(CallKind::Kernel, CallKind::GraphLaunch, CallKind::EventRecord,
                                 CallKind::StreamWaitEvent, CallKind::Kernel, CallKind::Copy,
                                 CallKind::StreamSynchronize, CallKind::Free, CallKind::Other));
  const auto stream = [&](int call) { return process.streams.at(process.calls[call].stream).id; };
  EXPECT_EQ(process.calls[0].start, kBase + 100'001);
  EXPECT_EQ(process.calls[0].end, kBase + 110'000);
  EXPECT_THAT((std::vector{stream(1), stream(2), stream(3), stream(6)}), ElementsAre(7, 7, 20, 20));
  EXPECT_NE(process.calls[2].object, 0);
  EXPECT_EQ(process.calls[3].object, process.calls[2].object);
  EXPECT_EQ(process.calls[5].flags, Bit(CallFlag::WaitsForItself));
  EXPECT_EQ(process.calls[7].flags, Bit(CallFlag::DrainsDevice));
  EXPECT_THAT(trace.warnings, IsEmpty());
}

TEST(Kineto, JoinsOperationsToTheirLaunches) {
  const Trace trace = Read(Profile());
  std::vector<std::pair<std::string_view, Index>> joined;
  for (const Operation& operation : trace.processes.at(0).operations) {
    joined.emplace_back(trace.names[operation.name].substr(0, 6), operation.call);
  }
  using testing::Pair;
  EXPECT_THAT(joined, ElementsAre(Pair("gemm", 0), Pair("queued", kNoIndex), Pair("node_a", 1),
                                  Pair("node_b", 1), Pair("ncclDe", 4), Pair("Memcpy", 5)));
}

TEST(Kineto, ReadsTheProcessItsDeviceAndItsSteps) {
  const Trace trace = Read(Profile(), "rank9.json");
  const Process& process = trace.processes.at(0);
  EXPECT_EQ(FactOf(trace.facts, kOriginFact), "PyTorch profiler trace");
  EXPECT_EQ(process.pid, 10);
  EXPECT_EQ(process.rank, 3);
  EXPECT_EQ(trace.names[process.threads.at(0).name], "main");
  ASSERT_EQ(process.devices.size(), 1);
  EXPECT_EQ(trace.names[process.devices[0].name], "Test GPU");
  EXPECT_EQ(process.devices[0].total_memory, int64_t{16} << 30);
  EXPECT_EQ(process.ranges.at(0).kind, RangeKind::Step);
  EXPECT_EQ(process.ranges.at(1).kind, RangeKind::Operator);
  EXPECT_EQ(process.ranges.at(2).kind, RangeKind::Annotation);
}

TEST(Kineto, DescribesACollectiveByTheLabelAroundItsLaunch) {
  const Trace trace = Read(Profile());
  const Process& process = trace.processes.at(0);
  ASSERT_EQ(process.collectives.size(), 1);
  const Collective& collective = process.collectives[0];
  EXPECT_EQ(trace.names[collective.name], "all_gather");
  EXPECT_EQ(collective.count, 6);
  EXPECT_EQ(collective.sequence, 1);
  EXPECT_EQ(collective.operation, 4);
  const Communicator& group = process.communicators.at(collective.communicator);
  EXPECT_THAT(group.members, ElementsAre(1, 3));
  EXPECT_EQ(group.rank, 1);
}

TEST(Kineto, CountsMemoryHeldBeforeTheFirstEvent) {
  const MemorySeries memory = DeviceMemory(Read(Profile()).processes.at(0), 1);
  EXPECT_FALSE(memory.requested);
  EXPECT_THAT(memory.allocated.value().values, ElementsAre(512, 5120, 6144, 5632));
  EXPECT_EQ(memory.reserved.value().Peak(), 2 << 20);
  EXPECT_THAT(Read(Replaced(Profile(), "5632", "9000")).warnings,
              ElementsAre(HasSubstr("do not add up")));
}

TEST(Kineto, ReadsTheOldestSchema) {
  const Trace trace = Read(R"([
    {"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 5, "tid": "6", "ts": 1606910596288000, "dur": 0, "args": {"correlation": 1}},
    {"ph": "X", "cat": "Kernel", "name": "k", "pid": "2", "tid": "stream 7", "ts": 1606910596288010, "dur": 3, "args": {"correlation": 1}},
    {"ph": "i", "name": "[memory]", "pid": 5, "tid": "6", "ts": 1606910596288001, "args": {"Device Type": 1, "Device Id": 2, "Bytes": 512}},
    {"ph": "i", "name": "[memory]", "pid": 5, "tid": "6", "ts": 1606910596288002, "args": {"Device Type": 1, "Device Id": 2, "Bytes": -512}},
    {"ph": "i", "name": "[memory]", "pid": 5, "tid": "6", "ts": 1606910596288003, "args": {"Device Type": 1, "Device Id": 2, "Bytes": -2048}}])");
  const Process& process = trace.processes.at(0);
  EXPECT_EQ(process.streams.at(0), (Stream{.id = 7, .device = 2}));
  EXPECT_EQ(process.operations.at(0).call, 0);
  EXPECT_THAT(DeviceMemory(process, 2).allocated.value().values, ElementsAre(2048, 2560, 2048, 0));
}

TEST(Kineto, FlagsCopiesThatMakeTheHostWait) {
  const auto flags = [](std::string_view call, std::string_view copy, std::string_view bytes) {
    const std::string file = Replaced(
        Replaced(Replaced(Profile(), "cudaMemcpyAsync", call), "DtoH (Device -> Pageable)", copy),
        "\"bytes\": 4", fmt::format("\"bytes\": {}", bytes));
    return Read(file).processes.at(0).calls.at(5).flags;
  };
  EXPECT_EQ(flags("cudaMemcpyAsync", "DtoH (Device -> Pinned)", "4"), 0);
  EXPECT_EQ(flags("cudaMemcpy", "DtoH (Device -> Pinned)", "4"), Bit(CallFlag::WaitsForItself));
  EXPECT_EQ(flags("cudaMemcpy", "DtoD (Device -> Device)", "4"), 0);
  EXPECT_EQ(flags("cudaMemcpyAsync", "HtoD (Pageable -> Device)", "4"), 0);
  EXPECT_EQ(flags("hipMemcpyAsync", "HtoD (Pageable -> Device)", "9000000"),
            Bit(CallFlag::DrainsStream));
}

TEST(Kineto, ReadsFilesAsPeopleHaveThem) {
  const std::string clean = Profile();
  const std::vector<std::string> variants = {
      "\xEF\xBB\xBF" + clean,
      Replaced(clean, "\n", "\r\n"),
      Python("data.decode().encode('utf-16')", clean),
      Python("json.dumps(json.loads(data), indent='\\t', sort_keys=True).encode()", clean),
      Python("json.dumps((d := json.loads(data)) | {'traceEvents': d['traceEvents'][::-1]}, "
             "separators=(',', ':')).encode()",
             clean),
      Replaced(Replaced(clean, "}\n  ],", "},\n  ],"), "000\n}", "000,\n}"),
      Replaced(clean, "}}", ",},}"),
      Replaced(clean, "0.0008", "inf"),
      Replaced(clean, "0.0008", ""),
      Replaced(clean, "\"ts\": 200", "\"ts\": 2.0e2"),
      Replaced(clean, "\"python\"", "\"C:\\Users\\x\ty\""),
      Gzipped(clean),
      Gzipped(clean) + "\n",
      Zstd(clean),
      // As pzstd writes it, and as `zstd --long=31` does: one raw block in a window of 2 GiB.
      Python("b'P*M\\x18' + (4).to_bytes(4, 'little') + b'size' + data", Zstd(clean)),
      Python("b'(\\xb5/\\xfd\\x00\\xa8' + (len(data) * 8 + 1).to_bytes(3, 'little') + data", clean),
      Zstd(clean.substr(0, 999)) + Zstd(clean.substr(999)) + "\n",
      Python("data.decode().encode('utf-16-be').join([b'\\xfe\\xff', b''])", clean),
      Gzipped(clean.substr(0, 999)) + Gzipped(clean.substr(999)),
  };
  for (size_t i = 0; i < variants.size(); ++i) {
    const Trace trace = Read(variants[i]);
    EXPECT_EQ(Events(trace), Events(Read(clean))) << "variant " << i;
    EXPECT_THAT(trace.warnings, IsEmpty()) << "variant " << i;
  }
  EXPECT_THAT(Events(Read(Replaced(clean, "gemm", "ge\xFFmm 核"))),
              Contains(StartsWith("operation ge\uFFFDmm 核 ")));
}

TEST(Kineto, NamesTheFileThePlaceAndTheCause) {
  const auto refusal = [](std::string_view from, std::string_view to) {
    return Refusal(Replaced(Profile(), from, to), "a b.json");
  };
  EXPECT_EQ(refusal("\"ts\": 200", "\"ts\": \"soon\""),
            "a b.json: line 13, column 5: the event \"gemm\" has no usable \"ts\"");
  EXPECT_THAT(refusal("\"dur\": 100,", "\"dur\": 1e30,"), HasSubstr("no usable \"dur\""));
  EXPECT_THAT(refusal("\"ts\": 200,", "\"ts\": 200"), HasSubstr("line 13, column 5: invalid JSON"));
  // Neither may pass for a file that is cut off.
  EXPECT_THAT(refusal("\"ts\": 200", "\"ts: 200"), StartsWith("a b.json: line 13,"));
  EXPECT_THAT(refusal("999}}", "999}"), StartsWith("a b.json: line 15,"));
  EXPECT_THAT(refusal("\"cudaFree\", \"pid\": 10", "\"cudaFree\", \"pid\": 20"),
              HasSubstr("merges 2 processes"));
  EXPECT_THAT(Refusal(Profile() + Profile()), HasSubstr("expected the end of the file"));
}

TEST(Kineto, ReadsNamesWithUnescapedQuotes) {
  for (const std::string name : {R"(my "quoted" step)", R"({"a": "b", "c": [)", R"(a", "b)", "\"",
                                 "Library(\"x\", \"IMPL\")\nmm", "C:\\"}) {
    const Trace trace = Read(Replaced(Replaced(Profile(), "gemm", name), "aten::mm", name));
    EXPECT_EQ(trace.processes.at(0).operations.size(), 6);
    EXPECT_THAT(Events(trace), Contains(StartsWith("operation " + name + " 17")));
    EXPECT_THAT(trace.warnings, IsEmpty());
  }
  ExpectDamageIsSurvived(Replaced(Profile(), "gemm", "a \"b\""));
}

TEST(Kineto, CountsAnEventWhoseNameHasNoEnd) {
  const Trace trace = Read(Replaced(Profile(), "\"gemm\"", "\"gemm"));
  EXPECT_EQ(trace.processes.at(0).operations.size(), 5);
  EXPECT_EQ(trace.processes[0].gaps.at(0).count, 1);
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("left out 1 events")));
}

TEST(Kineto, PlacesWhatWasNotTimed) {
  const std::string file = R"({"baseTimeNanoseconds": 1700000000000000000, "traceEvents": [
    {"ph": "X", "cat": "user_annotation", "name": "label", "tid": 1, "ts": 0, "dur": 0},
    {"ph": "X", "cat": "cuda_runtime", "name": "a", "tid": 1, "ts": 7000000010, "dur": 2, "args": {"correlation": 1}},
    {"ph": "X", "cat": "cuda_runtime", "name": "b", "tid": 1, "ts": 0, "dur": 0, "args": {"correlation": 2}},
    {"ph": "X", "cat": "cuda_runtime", "name": "c", "tid": 1, "ts": 7000000090, "dur": 2, "args": {"correlation": 3}},
    {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 0, "dur": 0, "args": {"correlation": 3}},
    {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 0, "dur": 0, "args": {"correlation": 2}},
    {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 7000000020, "dur": 30, "args": {"correlation": 1}}]})";
  constexpr Time kStart = kBase + 7'000'000'000'000;
  const Trace trace = Read(file);
  const Process& process = trace.processes.at(0);
  EXPECT_EQ(process.calls.at(1).start, kStart + 12'000);
  EXPECT_EQ(process.operations.at(0).timing, Timing::Measured);
  EXPECT_EQ(process.operations.at(1).timing, Timing::Estimated);
  EXPECT_EQ(process.operations.at(1).start, kStart + 50'000);
  EXPECT_EQ(process.operations.at(2).start, kStart + 90'000);
  EXPECT_THAT(process.ranges, IsEmpty());
  EXPECT_THAT(trace.warnings, ElementsAre(HasSubstr("did not time 4 of")));

  const Trace from_zero = Read(Replaced(file, "\"ts\": 70000000", "\"ts\": "));
  EXPECT_EQ(from_zero.processes.at(0).calls.at(0).start, kBase);
  EXPECT_THAT(from_zero.warnings, IsEmpty());
}

TEST(Kineto, SaysHowToRecordGpuActivity) {
  EXPECT_THAT(Read(R"([{"ph": "X", "cat": "cpu_op", "name": "a", "ts": 1, "dur": 1}])").warnings,
              ElementsAre(HasSubstr("ProfilerActivity.CUDA")));
}

TEST(Kineto, ACutAtAnyByteKeepsEveryWholeKernel) {
  std::string file = Profile();
  file.pop_back();  // the newline
  std::vector<size_t> operation_ends;
  for (const std::string_view category : {"\"kernel\"", "\"gpu_memcpy\""}) {
    for (size_t at = file.find(category); at != std::string::npos;
         at = file.find(category, at + 1)) {
      operation_ends.push_back(file.find("}}", at) + 2);
    }
  }
  ForEachCut(file, [&](size_t size, const Trace& trace) {
    EXPECT_EQ(trace.processes[0].operations.size(),
              std::ranges::count_if(operation_ends, [&](size_t end) { return end <= size; }));
  });
  const std::string zero_filled = file.substr(0, operation_ends[0] + 9) + std::string(99, '\0');
  EXPECT_EQ(Read(zero_filled).processes.at(0).operations.size(), 1);

  const std::string gzipped = Gzipped(file);
  const std::string zeros(4096, '\0');
  EXPECT_THAT(Read(gzipped + zeros).warnings, IsEmpty());
  EXPECT_EQ(Events(Read(gzipped.substr(0, 700) + zeros)), Events(Read(gzipped.substr(0, 700))));
  size_t operations = 0;
  ForEachCut(gzipped, [&](size_t, const Trace& trace) {
    EXPECT_GE(trace.processes[0].operations.size(), operations);
    operations = trace.processes[0].operations.size();
  });
  EXPECT_EQ(operations, 6);
}

TEST(Kineto, SurvivesDamage) {
  ExpectDamageIsSurvived(Profile());
  ExpectDamageIsSurvived(Gzipped(Profile()));
}

RC_GTEST_PROP(Kineto, RoundTripsLaunchesToTheNanosecond, (uint32_t seed)) {
  std::mt19937_64 random(seed);
  const auto microseconds = [](Time time) {
    return fmt::format("{}.{:03}", time / 1000, time % 1000);
  };
  std::vector<std::string> events;
  std::vector<std::string> expected;
  Time now = kBase;
  for (int i = *rc::gen::inRange(1, 40); i > 0; --i) {
    now += 1 + static_cast<Time>(random() % 5000);
    const Time start = now + static_cast<Time>(random() % 100'000);
    const auto length = static_cast<Time>(random() % 3000);
    const uint64_t stream = random() % 4;
    std::string name;
    std::string escaped;
    for (int letters = random() % 8; letters > 0; --letters) {
      name += std::string_view("ab\"\\{}[],: ")[random() % 11];
      escaped +=
          (name.back() == '"' || name.back() == '\\' ? "\\" : "") + name.substr(name.size() - 1);
    }
    events.push_back(fmt::format(
        R"({{"ph":"X","cat":"cuda_runtime","name":"INVALID","pid":1,"tid":1,"ts":{},"dur":0,"args":{{"correlation":{}}}}})",
        microseconds(now), i));
    events.push_back(fmt::format(
        R"({{"args":{{"correlation":{},"device":0,"stream":{}}},"name":"{}","ts":{},"dur":{},"cat":"kernel","ph":"X"}})",
        i, stream, escaped, microseconds(start), microseconds(length)));
    expected.push_back(
        fmt::format("operation {} {} {} {} {}", name, now, start, start + length, stream));
  }
  std::ranges::shuffle(events, random);
  std::vector<std::string> read = Events(Read(fmt::format("[{}]", fmt::join(events, ","))));
  std::erase_if(read, [](const std::string& line) { return line.starts_with("call"); });
  RC_ASSERT(read == expected);
}

TEST(Limits, AreStatedWhenPassed) {
  EXPECT_THAT(Refusal("{\"a\": " + std::string(100'000, '[')), HasSubstr("limit of 128 levels"));
  EXPECT_THAT(Refusal("[{\"name\": \"" + std::string(17 << 20, 'x') + "\"}]"),
              HasSubstr("limit of 16 MiB"));
  EXPECT_THAT(Refusal(Python("gzip.compress(b' ' * (8 << 20)) * 200")),
              HasSubstr("expands more than 250 times"));
}

TEST(OpenTrace, SaysWhatToDoWithFilesItCannotRead) {
  EXPECT_THAT(Refusal("NVIDIA Tegra Profiler Report 2025@1", "my run.nsys-rep"),
              HasSubstr("nsys export --type sqlite 'my run.nsys-rep'"));
  EXPECT_EQ(Refusal(""), "file: byte 0: the file is empty");
  EXPECT_THAT(Refusal("PK\x03\x04"), HasSubstr("zip file; unpack it"));
  EXPECT_THAT(Refusal("{\"model\": \"gpt\"}"), HasSubstr("neither a profiler's traceEvents"));
  EXPECT_THAT(Refusal("\x1b[2J\nhello"),
              AllOf(HasSubstr("is no recording"), Not(HasSubstr("\x1b"))));
}

TEST(OpenTrace, LeavesOutStrayFilesButNotDamagedTraces) {
  const ScratchFolder folder;
  WriteFile(folder / "t.json", Profile());
  const std::map<std::string, std::string> strays = {
      {"args.pkl", Python("pickle.dumps(range(3))")},
      {"empty.json", R"({"traceEvents": []})"},
      {"index.json", R"({"entries": []})"},
      {"index.pkl", Pickled(R"({"entries": []})")},
      {"metrics.json", R"([{"loss": 1}])"},
      {"study.db", DatabaseFrom("CREATE TABLE t (a);")},
      {"t.json.gz", Gzipped(Profile())},
      {"train.log", "{'loss': 1.0}\n"},
  };
  for (const auto& [name, content] : strays) WriteFile(folder / name, content);
  std::filesystem::create_symlink("nowhere", folder / "latest");
  const Result<Trace> trace = OpenTrace(folder.path());
  ASSERT_TRUE(trace.ok()) << trace.status().message();
  EXPECT_EQ(trace->processes.size(), 1);
  EXPECT_EQ(trace->warnings.size(), strays.size() + 1);
  EXPECT_THAT(trace->warnings, testing::Each(StartsWith("left out")));

  WriteFile(folder / "u.json", Profile() + "damage");
  EXPECT_THAT(OpenTrace(folder.path()).status().message(), HasSubstr("u.json: line"));
}

TEST(OpenTrace, TakesADumpsRankFromTheNumberThatDiffers) {
  const ScratchFolder folder;
  for (const char* name : {"_dump_1.node3", "_dump_3.node3"}) {
    WriteFile(folder / name, Fixture("flight.json"));
  }
  const Result<Trace> trace = OpenTrace(folder.path());
  ASSERT_TRUE(trace.ok());
  EXPECT_EQ(trace->processes.at(0).rank, 1);
  EXPECT_EQ(trace->processes.at(1).rank, 3);
}

TEST(OpenTrace, ReadsAFolderOfRanksByContent) {
  const ScratchFolder folder;
  WriteFile(folder / "а б.txt", Gzipped(Profile()));
  WriteFile(folder / "z.pickle", Replaced(Profile(), "\"rank\": 3", "\"rank\": 1"));
  WriteFile(folder / "job.log", "[rank0]: started");
  WriteFile(folder / "rank2.json", Profile().substr(0, 50));
  const Result<Trace> trace = OpenTrace(folder.path());
  ASSERT_TRUE(trace.ok()) << trace.status().message();
  ASSERT_EQ(trace->processes.size(), 2);
  EXPECT_EQ(trace->processes[0].rank, 1);
  EXPECT_EQ(trace->processes[1].rank, 3);
  EXPECT_EQ(trace->processes[0].communicators.at(0).identity,
            trace->processes[1].communicators.at(0).identity);
  EXPECT_THAT(trace->warnings, ElementsAre(HasSubstr("job.log"), HasSubstr("rank2.json")));

  WriteFile(folder / "_dump_3", Fixture("flight.json"));
  EXPECT_THAT(OpenTrace(folder.path()).status().message(), HasSubstr("mixes kinds"));
  EXPECT_THAT(OpenTrace(ScratchFolder().path()).status().message(), HasSubstr("holds no trace"));
}

}  // namespace
}  // namespace gpurewind::test
