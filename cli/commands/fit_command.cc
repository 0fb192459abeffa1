#include "cli/commands/fit_command.h"

#include <fmt/format.h>

#include "analysis/report/fit.h"
#include "cli/output.h"

namespace gpurewind::cli {
namespace {

bool IsSizeToScale(std::optional<int64_t> size) {
  return size >= 1 && size <= replay::kMaxScaledSize;
}

Result<replay::SizedTrace> ParseFrom(const std::string& word) {
  const size_t equals = word.find_first_not_of("0123456789");
  const std::optional<int64_t> size = LeadingNumber<int64_t>(word);
  if (equals == std::string::npos || word[equals] != '=' || equals + 1 == word.size() ||
      !IsSizeToScale(size)) {
    return Status::Error(
        fmt::format("--from takes a size from 1 to {} and its trace, such as 8=run.rewind",
                    replay::kMaxScaledSize));
  }
  return replay::SizedTrace{*size, nullptr, word.substr(equals + 1)};
}

Result<std::vector<replay::SizedTrace>> CheckUsage(const FitOptions& options) {
  std::vector<replay::SizedTrace> runs;
  for (const std::string& word : options.from) {
    ASSIGN_OR_RETURN(replay::SizedTrace run, ParseFrom(word));
    runs.push_back(std::move(run));
  }
  if (runs.size() != 2 || runs[0].size == runs[1].size) {
    return Status::Error("give --from twice, with two different sizes");
  }
  if (options.at && !IsSizeToScale(options.at)) {
    return Status::Error(fmt::format("--at takes a size from 1 to {}", replay::kMaxScaledSize));
  }
  if (!options.capacity.empty() && ParseBytes(options.capacity).value_or(0) <= 0) {
    return Status::Error("--capacity takes a size, such as 24GiB");
  }
  if (options.capacity.empty() && (!options.at || options.check)) {
    return Status::Error(options.check ? "--check needs --capacity"
                                       : "give --at, --capacity or both");
  }
  return runs;
}

}  // namespace

int RunFit(const FitOptions& options) {
  Result<std::vector<replay::SizedTrace>> runs = CheckUsage(options);
  if (!runs.ok()) return Fail(runs.status(), kWrongUsage);
  std::vector<Trace> traces;
  traces.reserve(runs->size());
  for (replay::SizedTrace& run : *runs) {
    Result<Trace> trace = OpenAndWarn(run.name);
    if (!trace.ok()) return Fail(trace.status());
    run.trace = &traces.emplace_back(std::move(*trace));
    run.name = Printable(run.name);
  }
  const Result<replay::Scaling> scaling = replay::Scaling::Between(runs->front(), runs->back());
  if (!scaling.ok()) return Fail(scaling.status());

  analysis::Fit fit = analysis::FitOf(*scaling, options.at, ParseBytes(options.capacity));
  fit.infers_roles = std::ranges::any_of(traces, [](const Trace& trace) {
    return FactOf(trace.facts, kOriginFact) != kRecordedOrigin;
  });
  const int code = Answer(options.json ? analysis::FitToJson(fit) : analysis::FitToText(fit));
  return code == 0 && options.check && fit.fits != true ? kGateFailed : code;
}

}  // namespace gpurewind::cli
