#include "cli/commands/doctor_command.h"

#include "analysis/report/json_values.h"
#include "base/text.h"
#include "cli/output.h"

namespace gpurewind::cli {
namespace {

const char* WordFor(recorder::Check::State state) {
  constexpr const char* kWords[] = {"ok", "limited", "missing"};
  return kWords[static_cast<int>(state)];
}

analysis::Json DoctorJson(const std::vector<recorder::Check>& checks) {
  analysis::Json list = analysis::Json::array();
  for (const recorder::Check& check : checks) {
    list.push_back(
        {{"name", check.name},
         {"what", check.what},
         {"state", WordFor(check.state)},
         {"found", check.found},
         {"remedy", check.remedy.empty() ? analysis::Json() : analysis::Json(check.remedy)}});
  }
  return {{"version", analysis::kJsonVersion},
          {"can_record", recorder::CanRecord(checks)},
          {"checks", list}};
}

std::string DoctorText(const std::vector<recorder::Check>& checks) {
  std::vector<std::vector<std::string>> rows;
  for (const recorder::Check& check : checks) {
    rows.push_back({WordFor(check.state), check.what, Printable(check.found)});
    if (!check.remedy.empty()) rows.push_back({"", "", "to mend: " + check.remedy});
  }
  const bool is_whole = rows.size() == checks.size();
  return FormatTable(rows, "lll") + (!recorder::CanRecord(checks)
                                         ? "\nHere, record cannot record a job.\n"
                                     : is_whole ? "\nHere, record stores all that it can.\n"
                                                : "\nHere, record works, with the gaps above.\n");
}

}  // namespace

int RunDoctor(const DoctorOptions& options) {
  const std::vector<recorder::Check> checks = recorder::ExamineMachine(options);
  return Answer(options.json ? analysis::FormatJson(DoctorJson(checks)) : DoctorText(checks));
}

}  // namespace gpurewind::cli
