#include "cli/commands/tune_command.h"

#include "analysis/report/replays/tuning.h"
#include "cli/output.h"
#include "cli/progress.h"

namespace gpurewind {

int RunTune(const TuneOptions& options) {
  if (const auto spelled = ParseMachine(options.machine, nullptr); !spelled.ok()) {
    return Fail(spelled.status(), kWrongUsage);
  }
  const Result<Trace> trace = OpenAndWarn(options.trace, {options.selection});
  if (!trace.ok()) return Fail(trace.status());
  const Prospect prospect = ProspectOf(*trace);
  const Plan plan = MakePlan(*trace);
  const Result<Settings> base = ParseMachine(options.machine, &plan);
  const Status answerable = base.ok() ? CheckAnswerable(plan, *base) : base.status();
  if (!answerable.ok()) return Fail(About(options.trace, answerable));

  const Advice advice = Advise(plan, *base, prospect, ShowProgress);
  return Answer(options.json ? TuningToJson(plan, prospect, advice) : TuningToText(prospect, advice));
}

}  // namespace gpurewind
