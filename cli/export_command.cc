#include "cli/export_command.h"

#include <filesystem>
#include <fstream>
#include <iostream>

#include "cli/output.h"
#include "replay/formats/csv.h"
#include "replay/formats/open_trace.h"
#include "replay/formats/perfetto.h"
#include "schema/file.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStandardOutput = "-";

bool WouldReplaceInput(const fs::path& output, const fs::path& trace) {
  std::error_code ignored;
  return fs::equivalent(output, trace, ignored) ||
         (fs::exists(output, ignored) &&
          fs::equivalent(fs::canonical(output, ignored).parent_path(), trace, ignored));
}

bool IsSameOutput(const std::string& first, const std::string& second) {
  if (first == second) return true;
  if (first.empty() || second.empty() || first == kStandardOutput || second == kStandardOutput) {
    return false;
  }
  std::error_code ignored;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  return fs::equivalent(first, second, ignored) ||
         (!resolved(first).empty() && resolved(first) == resolved(second));
}

Status Write(const Trace& trace, void (*write)(const Trace&, std::ostream&),
             const std::string& path) {
  if (path == kStandardOutput) {
    write(trace, std::cout);
    return std::cout.flush() ? Status() : SystemError("standard output", "write");
  }
  std::ofstream file(path, std::ios::binary);
  if (!file) return SystemError(path, "create");
  write(trace, file);
  file.close();
  return file ? Status() : SystemError(path, "write");
}

}  // namespace

int RunExport(const ExportOptions& options) {
  std::string input = options.trace;
  std::string perfetto = options.output;
  std::string csv = options.csv_output;
  // In "export --csv TRACE", the word after the flag is the trace.
  if (input.empty()) input.swap(csv);
  if (options.csv && csv.empty())
    csv = perfetto.empty() ? kStandardOutput : std::exchange(perfetto, "");

  const auto misuse = [](const std::string& what) {
    return Fail(Status::Error(what), kWrongUsage);
  };
  if (input.empty()) return misuse("export needs a trace");
  if (perfetto.empty() && csv.empty()) return misuse("export needs -o FILE, or --csv");
  if (IsSameOutput(perfetto, csv)) return misuse("-o and --csv name the same file");
  for (const std::string& output : {perfetto, csv}) {
    if (WouldReplaceInput(output, input)) return misuse(output + ": will not overwrite the input");
    // A shell pattern easily puts a trace where the output belongs.
    if (output != kStandardOutput && HoldsTrace(output)) {
      return misuse(output + ": will not overwrite a trace; to export several, give their folder");
    }
  }

  const Result<Trace> trace = OpenAndWarn(input, {options.selection});
  if (!trace.ok()) return Fail(trace.status());
  if (!csv.empty() && !HasSeries(*trace)) {
    return Fail(Status::Error(input + ": holds neither launches nor memory events, so there is no "
                                      "series to write; gpurewind record captures both"));
  }
  Status status;
  if (!perfetto.empty()) status = Write(*trace, WritePerfetto, perfetto);
  if (!csv.empty() && status.ok()) status = Write(*trace, WriteCsv, csv);
  return status.ok() ? 0 : Fail(status);
}

}  // namespace gpurewind
