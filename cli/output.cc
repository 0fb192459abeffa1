#include "cli/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "base/file.h"
#include "cli/progress.h"
#include "trace/formats/open_trace.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

int Fail(const Status& failure, int exit_code) {
  std::fprintf(stderr, "gpurewind: %s\n", Printable(failure.message()).c_str());
  return exit_code;
}

Status About(const std::string& path, const Status& failure) {
  return Status::Error(path + ": " + failure.message());
}

void Warn(std::string_view warning) {
  std::fprintf(stderr, "gpurewind: warning: %s\n", Printable(warning).c_str());
}

Result<Trace> OpenAndWarn(const std::string& path, const ReadOptions& options) {
  std::optional<Busy> busy("reading the trace");
  Result<Trace> trace = OpenTrace(path, options);
  busy.reset();
  if (trace.ok()) std::ranges::for_each(trace->warnings, Warn);
  return trace;
}

int Answer(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return Fail(SystemError("standard output", "write"));
  }
  return 0;
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows,
                        std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      line += (alignment[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

std::string FormatTableWithoutEmptyColumns(std::vector<std::vector<std::string>> rows,
                                           std::string alignment) {
  for (auto column = static_cast<ptrdiff_t>(alignment.size()); column-- > 0;) {
    if (std::any_of(rows.begin() + 1, rows.end(),
                    [&](const auto& row) { return row[column] != "-"; }))
      continue;
    for (std::vector<std::string>& row : rows) row.erase(row.begin() + column);
    alignment.erase(column, 1);
  }
  return FormatTable(rows, alignment);
}

}  // namespace gpurewind
