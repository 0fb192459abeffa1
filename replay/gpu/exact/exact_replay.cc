#include "replay/gpu/exact/exact_replay.h"

#include <fmt/format.h>

#include "base/lists/launch_facts.h"
#include "base/text.h"
#include "replay/gpu/exact/recorded_kernels.h"
#include "replay/gpu/measurement.h"

namespace gpurewind::replay::gpu {
namespace {

Finding Placed(const Plan& plan, Index process, Finding finding) {
  finding.process = process;
  return WithWorkNamed(plan, std::move(finding));
}

}  // namespace

void KeepRecordedOrder(Plan& plan) {
  const auto is_ordered = [](const HostAction& step) {
    return step.kind == HostAction::Kind::kMemory || step.work != kNoIndex;
  };
  for (ProcessPlan& process : plan.processes) {
    std::vector<Index> ordered;
    for (const HostActionList& thread : process.host.threads) {
      for (const HostAction& step : thread) {
        if (is_ordered(step)) ordered.push_back(step.index);
      }
    }
    std::ranges::sort(ordered);
    for (HostActionList& thread : process.host.threads) {
      for (HostAction step : std::exchange(thread, {})) {
        if (is_ordered(step) && step.index != ordered.front()) {
          step.issues_after = *std::prev(std::ranges::lower_bound(ordered, step.index));
        }
        thread.Append(step);
      }
    }
  }
}

Status UseRecordedKernels(const Plan& plan, const std::function<void(const Finding&)>& announce,
                          ReplayOptions& options) {
  if (std::ranges::all_of(plan.trace->processes, [](const Process& process) {
        return FactOf(process.facts, stored::kLimitFact).empty();
      })) {
    return Status::Error("holds no kernels; record the job with --capture kernels");
  }
  if (plan.trace->facts.contains(kRedactedFact)) {
    return Status::Error("is redacted, so it holds no kernels; pack the trace with --no-redact");
  }
  std::vector<std::shared_ptr<const ExactProgram>> programs;
  bool has_commands = false;
  for (Index index = 0; index < plan.processes.size(); ++index) {
    const ExactProgram& program = *programs.emplace_back(
        std::make_shared<const ExactProgram>(*plan.trace, plan.processes[index]));
    has_commands |= !std::ranges::all_of(program.actions, &std::vector<Action>::empty);
    for (const Finding& obstacle : program.obstacles) {
      announce(options.known_findings.emplace_back(Placed(plan, index, obstacle)));
    }
    if (program.inexact_from != kNoIndex) {
      options.known_findings.push_back(
          {.kind = "inexact",
           .text = fmt::format("from operation {} on, the device may hold other data than the "
                               "job's did, so a later fault may be the replay's own",
                               FormatCount(program.inexact_from + 1)),
           .work = program.inexact_from,
           .process = index});
    }
    for (const Finding& misuse : program.misuses) {
      options.known_findings.push_back(Placed(plan, index, misuse));
    }
  }
  if (!has_commands) return Status::Error("holds no captured work that can run");

  options.keeps_addresses = true;
  options.make_issuer = [programs, sync_each = options.sync_each,
                         announce](const IssuerContext& context) {
    const auto process = static_cast<Index>(&context.process - context.plan.processes.data());
    return IssueRecordedKernels(context, *programs[process], sync_each, [&](const Finding& found) {
      announce(Placed(context.plan, process, found));
    });
  };
  return {};
}

}  // namespace gpurewind::replay::gpu
