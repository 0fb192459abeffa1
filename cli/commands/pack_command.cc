#include "cli/commands/pack_command.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cli/output.h"
#include "schema/chunks/trace_folder.h"
#include "trace/formats/native/pack.h"

namespace gpurewind::cli {
namespace {

namespace fs = std::filesystem;

fs::path DefaultOutput(const PackOptions& options) {
  std::error_code ignored;
  fs::path trace = fs::absolute(options.trace, ignored).lexically_normal();
  if (!trace.has_filename()) trace = trace.parent_path();
  const bool is_pack = trace.extension() == ".pack";
  if (is_pack || trace.extension() == ".rewind") trace.replace_extension();
  return trace.filename().string() + (is_pack && options.redact ? "-redacted.pack" : ".pack");
}

Status Pack(const PackOptions& options, const fs::path& output) {
  if (!options.redact && !options.selection.narrows() && schema::IsTraceFolder(options.trace)) {
    return PackFolder(options.trace, output);
  }
  if (options.redact && !options.selection.narrows() && HoldsChunks(options.trace)) {
    ASSIGN_OR_RETURN(const std::vector<std::string> warnings, PackRedacted(options.trace, output));
    std::ranges::for_each(warnings, Warn);
    return {};
  }
  ASSIGN_OR_RETURN(const Trace trace, OpenAndWarn(options.trace, {options.selection}));
  return options.redact ? PackRedacted(trace, output) : PackTrace(trace, output);
}

std::string WhatItHolds(const PackOptions& options) {
  if (options.redact) {
    return "is redacted. It has the names of functions, modules, kernels and ranges,\n"
           "and lacks captured data, file and host names, arguments and most words of standard\n"
           "error. --no-redact keeps those.";
  }
  return fmt::format(
      "holds {} trace, with file and host names, arguments, standard error\n"
      "and any captured data. Without --no-redact, those are dropped.",
      options.selection.narrows() ? "that part of the" : "the whole");
}

}  // namespace

int RunPack(const PackOptions& options) {
  const fs::path output =
      options.output.empty() ? DefaultOutput(options) : fs::path(options.output);
  const auto refuse = [&](const char* why, int exit_code) {
    return Fail(Status::Error(fmt::format("{}: {}", output.string(), why)), exit_code);
  };
  std::error_code ignored;
  if (fs::equivalent(output, options.trace, ignored) ||
      fs::equivalent(fs::absolute(output, ignored).parent_path(), options.trace, ignored)) {
    return refuse("will not write into the input; give another -o", kWrongUsage);
  }
  if (fs::exists(output, ignored)) {
    if (!fs::is_regular_file(output, ignored)) return refuse("is not a plain file", kUnusableInput);
    if (!options.force) return refuse("exists already; --force replaces it", kUnusableInput);
  }
  if (const Status packed = Pack(options, output); !packed.ok()) return Fail(packed);
  return Answer(fmt::format("{} ({}) {}\n", Printable(output.string()),
                            FormatBytes(static_cast<int64_t>(fs::file_size(output, ignored))),
                            WhatItHolds(options)));
}

}  // namespace gpurewind::cli
