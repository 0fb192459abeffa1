// Every command's flags. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <new>

#include "cli/export_command.h"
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

void AddExport(CLI::App& app, std::function<int()>& chosen) {
  CLI::App& command = *app.add_subcommand("export", "Write a Perfetto trace, or the series as CSV");
  ExportOptions& options = Bind(command, RunExport, chosen);
  command.add_option("trace", options.trace, kTraceHelp);
  command.add_option("-o,--output", options.output, "The file to write; - is standard output");
  command
      .add_option_function<std::string>(
          "--csv",
          [&options](const std::string& file) {
            options.csv = true;
            options.csv_output = file;
          },
          "Write queue depth and memory as CSV: to this file, else to -o, else to standard output")
      ->expected(0, 1)
      ->type_name("[FILE]");
}

int Run(int argc, char** argv) {
  CLI::App app("Record a GPU job, replay it under other settings, and see why it died.",
               "gpurewind");
  app.set_version_flag("--version", "gpurewind " GPUREWIND_VERSION);
  app.require_subcommand(1);
  std::function<int()> chosen;

  AddReport(app, chosen);
  AddExport(app, chosen);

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
