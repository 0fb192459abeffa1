#include "cli/commands/doctor_command.h"

#include "analysis/report/json_values.h"
#include "cli/output.h"
#include "base/text.h"

namespace gpurewind {
namespace {

const char* WordFor(Check::State state) {
  constexpr const char* kWords[] = {"ok", "limited", "missing"};
  return kWords[static_cast<int>(state)];
}

Json DoctorJson(const std::vector<Check>& checks) {
  Json list = Json::array();
  for (const Check& check : checks) {
    list.push_back({{"name", check.name},
                    {"what", check.what},
                    {"state", WordFor(check.state)},
                    {"found", check.found},
                    {"remedy", check.remedy.empty() ? Json() : Json(check.remedy)}});
  }
  return {{"version", kJsonVersion}, {"can_record", CanRecord(checks)}, {"checks", list}};
}

std::string DoctorText(const std::vector<Check>& checks) {
  std::vector<std::vector<std::string>> rows;
  for (const Check& check : checks) {
    rows.push_back({WordFor(check.state), check.what, Printable(check.found)});
    if (!check.remedy.empty()) rows.push_back({"", "", "to mend: " + check.remedy});
  }
  const bool is_whole = rows.size() == checks.size();
  return FormatTable(rows, "lll") + (!CanRecord(checks) ? "\nHere, record cannot record a job.\n"
                                     : is_whole ? "\nHere, record stores all that it can.\n"
                                                : "\nHere, record works, with the gaps above.\n");
}

}  // namespace

int RunDoctor(const DoctorOptions& options) {
  const std::vector<Check> checks = ExamineMachine(options);
  return Answer(options.json ? FormatJson(DoctorJson(checks)) : DoctorText(checks));
}

}  // namespace gpurewind
