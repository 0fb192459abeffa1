#include "tests/trace/formats/samples.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sqlite3.h>

#include <algorithm>
#include <random>

#include "tests/support/run_command.h"
#include "tests/trace/formats/soundness.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::test {
namespace {

void ExpectOneLine(const std::string& message) {
  EXPECT_THAT(message, testing::StartsWith("file"));
  EXPECT_EQ(message.find('\n'), std::string::npos) << message;
}

}  // namespace

std::string Fixture(std::string_view name) {
  return ReadFile(SourcePath("tests/trace/formats/fixtures") / name);
}

std::string Python(std::string_view expression, std::string_view input) {
  const ScratchFolder folder;
  WriteFile(folder / "input", input);
  std::string program = "import sys; data = open(sys.argv[1], 'rb').read()\n";
  for (const std::string_view module : {"base64", "gzip", "json", "pickle"}) {
    if (expression.find(module) == std::string_view::npos) continue;
    program += fmt::format("import {}\n", module);
  }
  program += fmt::format("sys.stdout.buffer.write({})", expression);
  const CommandResult result = RunCommand({"python3", "-S", "-c", program, folder / "input"});
  if (result.exit_code != 0) throw std::runtime_error(result.err);
  return result.out;
}

std::string Pickled(std::string_view json, int protocol) {
  return Python(fmt::format("pickle.dumps(json.loads(data), {})", protocol), json);
}

std::string Gzipped(std::string_view bytes) {
  return Python("gzip.compress(data, mtime=0)", bytes);
}

std::string Zstd(std::string_view bytes) {
  return Python("__import__('subprocess').check_output(['zstd', '-cq'], input=data)", bytes);
}

std::string DatabaseFrom(std::string_view sql) {
  const ScratchFolder folder;
  sqlite3* database = nullptr;
  sqlite3_open((folder / "database").c_str(), &database);
  const std::string script = fmt::format("PRAGMA synchronous = OFF; {}", sql);
  EXPECT_EQ(sqlite3_exec(database, script.c_str(), nullptr, nullptr, nullptr), SQLITE_OK)
      << sqlite3_errmsg(database);
  sqlite3_close(database);
  return ReadFile(folder / "database");
}

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_NE(text.find(from), std::string::npos) << from;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Trace Read(std::string_view bytes, std::string_view name) {
  Result<Trace> trace = ReadTraceBytes(bytes, name);
  const std::string problem = trace.ok() ? FindFlaw(*trace) : trace.status().message();
  if (!problem.empty()) throw std::runtime_error(problem);
  return std::move(*trace);
}

std::string Refusal(std::string_view bytes, std::string_view name) {
  return ReadTraceBytes(bytes, name).status().message();
}

std::vector<std::string> Events(const Trace& trace) {
  std::vector<std::string> lines;
  for (const Process& process : trace.processes) {
    const auto stream = [&](Index i) { return i == kNoIndex ? 0 : process.streams[i].id; };
    for (const Call& call : process.calls) {
      lines.push_back(fmt::format("call {} {} {} {} {} {} {}", trace.names[call.name], call.start,
                                  call.end, EnumNameCallKind(call.kind), call.flags, call.object,
                                  stream(call.stream)));
    }
    for (const Operation& operation : process.operations) {
      lines.push_back(fmt::format("operation {} {} {} {} {}", trace.names[operation.name],
                                  process.IssueTime(operation), operation.start, operation.end,
                                  stream(operation.stream)));
    }
    for (const MemoryEvent& event : process.memory) {
      lines.push_back(fmt::format("memory {} {} {} {} {} {}", EnumNameMemoryAction(event.action),
                                  event.time, event.address, event.bytes, event.block,
                                  event.flags));
    }
    for (const Range& range : process.ranges) {
      lines.push_back(
          fmt::format("range {} {} {}", trace.names[range.name], range.start, range.end));
    }
    for (const Collective& collective : process.collectives) {
      lines.push_back(fmt::format("collective {} {} {} {} {}", trace.names[collective.name],
                                  collective.time, collective.sequence, collective.count,
                                  process.communicators[collective.communicator].identity));
    }
  }
  return lines;
}

void ForEachCut(std::string_view file, const std::function<void(size_t, const Trace&)>& check) {
  bool was_readable = false;
  for (size_t size = 0; size < file.size() && !testing::Test::HasFailure(); ++size) {
    SCOPED_TRACE(fmt::format("cut at byte {}", size));
    const Result<Trace> trace = ReadTraceBytes(file.substr(0, size), "file");
    if (!trace.ok()) {
      EXPECT_FALSE(was_readable) << trace.status().message();
      ExpectOneLine(trace.status().message());
      continue;
    }
    was_readable = true;
    EXPECT_EQ(FindFlaw(*trace), "");
    EXPECT_THAT(trace->warnings, testing::Contains(testing::HasSubstr("cut off")));
    EXPECT_EQ(trace->processes.at(0).gaps.at(0).kind, GapKind::CutOff);
    check(size, *trace);
  }
  EXPECT_TRUE(was_readable);
}

void ExpectDamageIsSurvived(std::string_view file) {
  std::mt19937 random(1);
  for (size_t at = 0; at < file.size() && !testing::Test::HasFailure(); ++at) {
    SCOPED_TRACE(fmt::format("damage at byte {}", at));
    std::string damaged(file);
    damaged[at] ^= static_cast<char>(1 + random() % 255);
    if (random() % 2 == 0) damaged[random() % file.size()] ^= static_cast<char>(1 << random() % 8);
    const Result<Trace> trace = ReadTraceBytes(damaged, "file");
    if (trace.ok()) {
      EXPECT_EQ(FindFlaw(*trace), "");
    } else {
      ExpectOneLine(trace.status().message());
    }
  }
}

}  // namespace gpurewind::test
