#pragma once

#include <gmock/gmock.h>

#include "analysis/advice/replay_advice.h"
#include "base/lists/host_evidence.h"
#include "tests/support/job_builder.h"

namespace gpurewind::test {

inline constexpr Time kSeconds = 1'000'000;  // in a JobBuilder's unit

// A recording on one machine, with what its supervisor saw.
class Recording {
 public:
  Recording() {
    trace.facts[kOriginFact] = kRecordedOrigin;
    trace.sessions.emplace_back();
  }

  StackId Site(std::string_view function, uint32_t line) {
    return trace.names.InternStack(
        {{trace.names.Intern("job.py"), trace.names.Intern(function), line}});
  }

  void Observe(Time time, const char* name, int64_t value, std::string_view text = "",
               int32_t pid = 0) {
    trace.sessions[0].observations.push_back(
        {JobBuilder::At(time), value, trace.names.Intern(name), trace.names.Intern(text), pid});
  }

  void Raise(Time time, int32_t pid, const std::string& exception) {
    for (const std::string& line :
         {std::string("Traceback (most recent call last):"),
          std::string("  File \"job.py\", line 1, in <module>"), exception}) {
      Observe(time, host::kStderrLine, 0, line, pid);
    }
  }

  analysis::Verdict Judge(std::vector<Process> processes) const {
    Trace whole = trace;
    for (Process& process : processes) process.session = 0;
    whole.processes = std::move(processes);
    Normalize(whole);
    return analysis::Diagnose(whole, analysis::CheckAdvice::kNo);
  }

  Trace trace;
};

inline std::string AllText(const analysis::Verdict& verdict) {
  std::string text = verdict.summary + '\n' + (verdict.cause ? verdict.cause->text : "");
  for (const auto* claims :
       {&verdict.fallout, &verdict.evidence, &verdict.against, &verdict.advice}) {
    for (const analysis::Claim& claim : *claims) text += '\n' + claim.text;
  }
  return text;
}

MATCHER_P2(IsVerdict, kind, ranks, "") {
  *result_listener << analysis::NameOf(arg.kind) << ' ' << testing::PrintToString(arg.ranks) << ": "
                   << AllText(arg);
  return analysis::NameOf(arg.kind) == kind && arg.ranks == ranks;
}

inline auto Is(const std::string& kind, const std::vector<int32_t>& ranks = {}) {
  return IsVerdict(kind, ranks);
}

}  // namespace gpurewind::test
