#include "cli/commands/cudnn_command.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/report/json_values.h"
#include "base/lists/launch_facts.h"
#include "cli/output.h"
#include "replay/gpu/exact/cudnn_reissue.h"
#include "trace/model/labels.h"

namespace gpurewind::cli {
namespace {

using replay::gpu::CudnnAnswer;
using replay::gpu::CudnnRejection;

// Each costs a new process for every amount of free memory.
constexpr size_t kMaxCalls = 4;

std::string SizeText(int64_t bytes) { return bytes >= 0 ? FormatBytes(bytes) : "unknown"; }
analysis::Json SizeJson(int64_t bytes) {
  return bytes >= 0 ? analysis::Json(bytes) : analysis::Json();
}

Status NothingToReissue(const Trace& trace) {
  const bool has_rejection = std::ranges::any_of(trace.processes, [](const Process& process) {
    return std::ranges::any_of(process.workspaces, [](const WorkspaceEvent& event) {
      return event.action == WorkspaceAction::Supplied && event.status != 0;
    });
  });
  if (has_rejection && trace.facts.contains(kRedactedFact)) {
    return Status::Error(
        "the pack is redacted, so it lacks the descriptors of its rejected cuDNN call; pack the "
        "trace with --no-redact");
  }
  return Status::Error(has_rejection
                           ? "the trace lacks the descriptors of its rejected cuDNN call. They are "
                             "stored for legacy convolutions, and with `record --capture kernels` "
                             "for the graph API"
                           : "the trace has no rejected cuDNN call");
}

struct Reissued {
  const CudnnRejection& rejection;
  std::vector<Result<CudnnAnswer>> answers;
};

std::string Text(const Trace& trace, const Reissued& call) {
  const CudnnRejection& rejection = call.rejection;
  const auto answered = std::ranges::find_if(call.answers, &Result<CudnnAnswer>::ok);
  const std::string site = CallSite(trace.names, rejection.stack);
  std::string text = fmt::format(
      "{}\n  {}{}: {}{}, with a workspace of {} and {} free\n\n", rejection.description,
      ProcessLabel(trace.processes[rejection.process]), site.empty() ? "" : ", " + site,
      answered != call.answers.end() ? Printable((*answered)->recorded_status_name)
                                     : fmt::format("status {}", rejection.outcome.status()),
      rejection.count > 1 ? fmt::format(" {} times", rejection.count) : "",
      SizeText(rejection.outcome.supplied()), SizeText(rejection.outcome.free_memory()));
  std::vector<std::vector<std::string>> rows = {
      {"free", "cuDNN wants", "with the job's workspace"}};
  for (const Result<CudnnAnswer>& answer : call.answers) {
    if (answer.ok()) {
      rows.push_back({FormatBytes(answer->free_memory), SizeText(answer->wanted),
                      Printable(answer->status_name)});
    } else {
      rows.push_back({"-", "-", "not called: " + Printable(answer.status().message())});
    }
  }
  return text + FormatTable(rows, "rrl", "  ");
}

analysis::Json ReissuedJson(const Trace& trace, const Reissued& call) {
  analysis::Json attempts = analysis::Json::array();
  for (const Result<CudnnAnswer>& answer : call.answers) {
    attempts.push_back(answer.ok()
                           ? analysis::Json{{"free_memory", answer->free_memory},
                                            {"wanted", SizeJson(answer->wanted)},
                                            {"status", answer->status},
                                            {"cudnn_version", answer->version}}
                           : analysis::Json{{"error", ValidUtf8(answer.status().message())}});
  }
  const CudnnRejection& rejection = call.rejection;
  const std::string site = CallSite(trace.names, rejection.stack);
  return {{"call", rejection.description},
          {"pid", analysis::OrNull(trace.processes[rejection.process].pid)},
          {"rank", analysis::OrNull(trace.processes[rejection.process].rank)},
          {"call_site", site.empty() ? analysis::Json() : analysis::Json(site)},
          {"count", rejection.count},
          {"status", rejection.outcome.status()},
          {"supplied", SizeJson(rejection.outcome.supplied())},
          {"free_memory", SizeJson(rejection.outcome.free_memory())},
          {"attempts", attempts}};
}

}  // namespace

int RunCudnnReissue(const Trace& trace, const CudnnOptions& options, bool json) {
  const std::vector<int64_t>& asked = options.free_memory;
  std::vector<CudnnRejection> rejections = replay::gpu::FindCudnnRejections(trace);
  if (rejections.empty()) return Fail(NothingToReissue(trace));
  if (rejections.size() > kMaxCalls) {
    Warn(fmt::format("only the last {} of {} different calls are made again", kMaxCalls,
                     rejections.size()));
    rejections.resize(kMaxCalls);
  }

  std::string text;
  analysis::Json calls = analysis::Json::array();
  Status failure;
  bool has_answer = false;
  for (const CudnnRejection& rejection : rejections) {
    std::vector<int64_t> amounts = asked;
    const int64_t recorded = rejection.outcome.free_memory();
    if (asked.empty() && recorded >= 0) amounts.push_back(recorded);
    if (asked.empty()) amounts.push_back(kMaxValue);
    Reissued call{rejection};
    for (const int64_t amount : amounts) {
      const auto& answer = call.answers.emplace_back(
          replay::gpu::ReissueCudnnCall(rejection, amount, options.library));
      has_answer |= answer.ok();
      if (failure.ok()) failure = answer.status();
    }
    text += (text.empty() ? "" : "\n") + Text(trace, call);
    calls.push_back(ReissuedJson(trace, call));
  }
  if (!has_answer) return Fail(failure);
  return Answer(
      json ? analysis::FormatJson({{"version", analysis::kJsonVersion}, {"cudnn_calls", calls}})
           : text);
}

}  // namespace gpurewind::cli
