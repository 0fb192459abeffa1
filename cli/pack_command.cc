#include "cli/pack_command.h"

#include <fmt/format.h>

#include "cli/output.h"
#include "replay/native/pack.h"
#include "replay/trace/redact.h"
#include "replay/trace/text.h"
#include "schema/trace_folder.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

fs::path DefaultOutput(const PackOptions& options) {
  std::error_code ignored;
  fs::path trace = fs::absolute(options.trace, ignored).lexically_normal();
  if (!trace.has_filename()) trace = trace.parent_path();
  if (trace.extension() == ".rewind" || trace.extension() == ".pack") trace.replace_extension();
  return trace.filename().string() + (options.redact ? "-redacted.pack" : ".pack");
}

Status Pack(const PackOptions& options, const fs::path& output) {
  if (!options.redact && !options.selection.narrows() && schema::IsTraceFolder(options.trace)) {
    return PackFolder(options.trace, output);
  }
  ASSIGN_OR_RETURN(Trace trace, OpenAndWarn(options.trace, {options.selection}));
  if (options.redact) Redact(trace);
  return PackTrace(trace, output);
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
  return Answer(fmt::format(
      "{} ({}) {}\n", Printable(output.string()),
      FormatBytes(static_cast<int64_t>(fs::file_size(output, ignored))),
      options.redact
          ? "is redacted. It still has the names of functions, kernels and NVTX ranges."
          : fmt::format("holds {} trace. --redact drops paths, host names and captured data.",
                        options.selection.narrows() ? "that part of the" : "the whole")));
}

}  // namespace gpurewind
