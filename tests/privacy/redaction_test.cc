// What a default pack drops, and that it keeps the verdict.
#include <gmock/gmock.h>

#include <regex>

#include "base/lists/error_phrases.h"
#include "schema/chunks/trace_folder.h"
#include "schema/retention/rolling_store.h"
#include "tests/compatibility/version1.h"
#include "tests/privacy/stored_bytes.h"
#include "tests/support/fake_rank.h"
#include "trace/formats/native/native.h"
#include "trace/formats/native/pack.h"
#include "trace/formats/native/public_words.h"
#include "trace/formats/native/redact.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

CommandResult Gpurewind(Words words) {
  words.insert(words.begin(), BuildPath("bin/gpurewind"));
  return RunCommand(words);
}

// A report without its prose, which quotes the trace's texts.
json Findings(const json& report) {
  json found;
  const json flat = report.flatten();
  for (const auto& [key, value] : flat.items()) {
    const bool counts = key.starts_with("/verdict") || key.starts_with("/devices");
    if (counts && (!value.is_string() || key.ends_with("/kind") || key.ends_with("/basis")))
      found[key] = value;
  }
  return found;
}

TEST_F(Version1, EveryVerdictSurvivesADefaultPack) {
  std::set<std::string> kinds;
  for (const std::string& trace : traces_) {
    const CommandResult packed =
        Gpurewind({"pack", folder_ / trace, "--force", "-o", folder_ / "sent"});
    ASSERT_EQ(packed.exit_code, 0) << packed.err;
    const json report = Answer("report", trace);
    EXPECT_EQ(json::diff(Findings(report), Findings(Answer("report", "sent"))), json::array())
        << trace;
    kinds.insert(report["verdict"]["kind"]);
  }
  EXPECT_GE(kinds.size(), 15);
}

TEST_F(Version1, ExactReplayOfADefaultPackSaysHowToPackForIt) {
  const auto replay = [&](const char* pack) {
    return RunCommand({BuildPath("bin/gpurewind-standin"), "--", BuildPath("bin/gpurewind"),
                       "replay", folder_ / pack, "--engine", "gpu", "--kernels", "recorded",
                       "--allocator", "direct"});
  };
  const std::string trace = folder_ / "transfers.rewind";
  EXPECT_THAT(Gpurewind({"pack", trace, "-o", folder_ / "default"}).out, HasSubstr("--no-redact"));
  EXPECT_THAT(StoredBytes(folder_ / "default"), Not(HasSubstr("capture.")));
  const CommandResult refused = replay("default");
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.err, HasSubstr("--no-redact"));

  Gpurewind({"pack", trace, "--no-redact", "-o", folder_ / "whole"});
  EXPECT_EQ(replay("whole").exit_code, 0);
}

TEST(Redaction, AVerdictThatRestsOnStandardErrorStays) {
  const std::pair<const char*, const char*> jobs[] = {
      {"import mmap; mmap.mmap(-1, 1 << 47)", "host-oom"},
      {"raise RuntimeError('std::bad_alloc')", "host-oom"},
      {"raise RuntimeError(\"DefaultCPUAllocator: can't allocate memory: 8 bytes\")", "host-oom"},
      {"raise RuntimeError('unable to write to file </torch_1_2>: No space left on device')",
       "shm-full"},
      {"raise RuntimeError('[/src/gloo/transport/tcp/pair.cc:534] Read error')", "unknown"},
      {"open('/absent/PLANTED (a), b.csv')", "host-error"}};
  for (const auto& [code, kind] : jobs) {
    const ScratchFolder folder;
    Gpurewind({"record", "-o", folder / "run", "--", "python3", "-c", code});
    Gpurewind({"pack", folder / "run", "-o", folder / "sent"});
    for (const char* trace : {"run", "sent"}) {
      EXPECT_EQ(JsonOf({BuildPath("bin/gpurewind"), "report", "--json",
                        folder / trace})["verdict"]["kind"],
                kind)
          << code;
    }
    EXPECT_THAT(StoredBytes(folder / "sent"), Not(HasSubstr("PLANTED")));
  }
}

// If this fails, add the phrase to base/lists/error_phrases.h.
TEST(Redaction, KeepsEveryPhraseThatADiagnosisLooksFor) {
  const std::regex search(
      R"((?:Mentions\(|Has(?:AnyOf|Phrase)\([\w.>-]*(?:text|line),)\s*\{([^}]*)\})");
  const std::regex literal("\"([^\"]+)\"");
  int count = 0;
  for (const auto& file : fs::recursive_directory_iterator(SourcePath("analysis/diagnose"))) {
    const std::string code = file.is_regular_file() ? ReadFile(file) : "";
    for (std::sregex_iterator call(code.begin(), code.end(), search), end; call != end; ++call) {
      for (std::sregex_iterator next((*call)[1].first, (*call)[1].second, literal); next != end;
           ++next, ++count) {
        const std::string phrase = (*next)[1];
        EXPECT_THAT(OnlyPublicWords("zq" + phrase + "zq"), HasSubstr(phrase)) << file.path();
      }
    }
  }
  EXPECT_GT(count, 60);
}

TEST(Redaction, ALineOfALogKeepsItsFormAndNoData) {
  Redactor redactor;
  const std::pair<const char*, const char*> lines[] = {
      {"[default1]:[rank1]: KeyError: 'Ada' in row 17", "[default1]:[rank1]: KeyError: '*' in * *"},
      {"cat: /open/NoPool (of) time.txt: No such file", "*: /*/* (*) *.*: No such file"},
      {"  File \"/home/ada/a b.py\", line 3 in load", "  File \"file-1.py\", line 3 in load"},
      {"Current thread 0x7f (most recent call first):", "Current thread * (most recent call *):"},
      {"│ Ada │", "│ * │"}};
  for (const auto& [line, redacted] : lines) EXPECT_EQ(redactor.Observed("stderr", line), redacted);
}

TEST(Redaction, NoPieceOfAPathStaysInAName) {
  Redactor redactor;
  for (const char* path :
       {"/data/x (A)/patient,B.dcm", "https://h.example/x?a=[1]&sig=C", "/data/John D.dcm",
        "John D.dcm", "John Doe/scan 1/b", "data/John (D).xyz/b", "C:\\Users\\John Doe",
        "john@example.org", "~/a;b", "hub/models/john"}) {
    EXPECT_EQ(redactor.Name(std::string("read ") + path), "read [path]");
  }
  for (const char* label :
       {"forward/attention", "step 3/100", "loss 0.5/1.0", "Optimizer.step#Adam.step",
        "layers.0.mlp", "Memcpy HtoD (Pageable -> Device)", "void at::add<a::b::c, 4>(float*)",
        "nccl:all_reduce"}) {
    EXPECT_EQ(redactor.Name(label), label);
  }
  EXPECT_EQ(redactor.Name("ask 10.1.2.3:80, fd00:1::2"), "ask [address]:80, [address]");
  EXPECT_EQ(redactor.GapReason("OOM kills: /a/b c: cannot open"), "OOM kills: [path]: cannot open");
  EXPECT_EQ(redactor.ThreadName("python_john"), "thread-1");
  EXPECT_EQ(redactor.ThreadName("python3.11"), "python3.11");
  EXPECT_EQ(redactor.FactValue("env.SLURM_JOB_ID", "4711"), "run-1");
}

TEST(Redaction, OfAnotherToolsFileLeavesNoPathOrToken) {
  const ScratchFolder folder;
  WriteFile(folder / "t.json", R"({"traceEvents":[
{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":20,"dur":9,"args":{"device":0,"stream":7}},
{"ph":"X","cat":"user_annotation","name":"read /data/x (PLANTED)/patient,PLANTED.dcm","pid":1,"tid":1,"ts":5,"dur":20},
{"ph":"X","cat":"user_annotation","name":"GET https://h.example/x?a=[1]&b=PLANTED","pid":1,"tid":1,"ts":6,"dur":18},
{"ph":"X","cat":"user_annotation","name":"fetch token=PLANTED","pid":1,"tid":1,"ts":7,"dur":16}]})");
  ASSERT_EQ(Gpurewind({"pack", folder / "t.json", "--redact", "-o", folder / "sent"}).exit_code, 0);
  EXPECT_THAT(StoredBytes(folder / "sent"),
              AllOf(HasSubstr("GET [path]"), Not(HasSubstr("PLANTED"))));
}

// A rank whose oldest files have been dropped, and which has many checkpoints.
class LongTrace : public testing::Test {
 protected:
  LongTrace() {
    fs::create_directory(trace_);
    const schema::Source session{"a", "PLANTED"};
    schema::RollingStore store(trace_, session);
    store.limit().set_bytes(schema::kMinMaxDisk);
    FakeRank rank({session.session, session.host, 100, 1}, 0, 1);
    for (int step = 1; step <= 2000; ++step) {
      rank.Step();
      if (step % 5 == 0)
        std::ignore = rank.Flush(std::bind_front(&schema::RollingStore::Append, &store));
    }
  }

  // With their texts, which a reader finds only if they are defined where it begins.
  static Words RowsOf(const fs::path& pack, const ReadOptions& options) {
    const Result<Trace> trace =
        std::move(*OpenNativeFile(std::move(*MappedFile::Open(pack)), "pack", options)).LoadAll();
    Words rows;
    const auto add = [&](Time time, StringId name) {
      rows.push_back(std::to_string(time).append(trace->names[name]));
    };
    for (const Process& process : trace->processes) {
      for (const Call& call : process.calls) add(call.start, call.name);
      for (const Operation& operation : process.operations) add(operation.end, operation.name);
      for (const Range& range : process.ranges) add(range.start, range.name);
      for (const Trend& trend : process.trends) add(trend.value, trend.name);
      for (const Gap& gap : process.gaps) add(static_cast<int>(gap.kind), 0);
    }
    for (const Gap& gap : trace->gaps) add(static_cast<int>(gap.kind), 0);
    return rows;
  }

  void ExpectSameRows() const {
    ASSERT_TRUE(PackFolder(trace_, folder_ / "whole").ok());
    ASSERT_TRUE(PackRedacted(trace_, folder_ / "once").ok());
    ASSERT_TRUE(PackRedacted(folder_ / "once", folder_ / "twice").ok());
    EXPECT_THAT(StoredBytes(folder_ / "once"),
                Not(AnyOf(HasSubstr("PLANTED"), HasSubstr("train.py"))));
    const Words all = RowsOf(folder_ / "whole", {});
    const Words end = RowsOf(folder_ / "whole", {.most_records = 1000});
    ASSERT_GT(all.size(), 2 * end.size());
    for (const char* pack : {"once", "twice"}) {
      EXPECT_TRUE(RowsOf(folder_ / pack, {}) == all) << pack;
      EXPECT_TRUE(RowsOf(folder_ / pack, {.most_records = 1000}) == end) << pack;
    }
  }

  ScratchFolder folder_;
  fs::path trace_ = folder_ / "run.rewind";
};

TEST_F(LongTrace, IsRedactedFromItsStartAndReadsFromAnyCheckpoint) { ExpectSameRows(); }

TEST_F(LongTrace, KeepsItsDamageAndNoneOfTheDamagedBytes) {
  const std::vector<fs::path> files = *schema::ListFiles(trace_, schema::kChunksSuffix);
  std::string first = ReadFile(files.front());
  first.replace(first.size() / 2, 7, "PLANTED");
  WriteFile(files.front(), first);
  fs::resize_file(files.back(), fs::file_size(files.back()) - 10);
  ExpectSameRows();
}

}  // namespace
}  // namespace gpurewind::test
