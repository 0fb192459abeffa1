// Every command's flags. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <new>

#include "cli/output.h"
#include "cli/report_command.h"

namespace gpurewind {
namespace {

constexpr char kTraceHelp[] = "A recording, another tool's file, or a folder of per-rank files";

// Makes `run` the program's work if the command is chosen, and returns the options to fill.
template <typename Options>
Options& Bind(CLI::App& command, int (*run)(const Options&), std::function<int()>& chosen) {
  const auto options = std::make_shared<Options>();
  command.callback([=, &chosen] { chosen = [=] { return run(*options); }; });
  return *options;
}

void AddReport(CLI::App& app, std::function<int()>& chosen) {
  CLI::App& command = *app.add_subcommand("report", "Say how a job ended, with its figures");
  ReportOptions& options = Bind(command, RunReport, chosen);
  command.add_option("trace", options.trace, kTraceHelp)->required();
  command.add_flag("--json", options.json, "Print one JSON object");
}

int Run(int argc, char** argv) {
  CLI::App app("Record a GPU job, replay it under other settings, and see why it died.",
               "gpurewind");
  app.set_version_flag("--version", "gpurewind " GPUREWIND_VERSION);
  app.require_subcommand(1);
  std::function<int()> chosen;

  AddReport(app, chosen);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (argc == 1) std::cerr << app.help();
    return argc > 1 && app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  return chosen();
}

}  // namespace
}  // namespace gpurewind

int main(int argc, char** argv) {
  using gpurewind::Status;
  try {
    return gpurewind::Run(argc, argv);
  } catch (const std::bad_alloc&) {
    return gpurewind::Fail(Status::Error("out of host memory"));
  } catch (const std::exception& error) {
    return gpurewind::Fail(Status::Error(error.what()));
  }
}
