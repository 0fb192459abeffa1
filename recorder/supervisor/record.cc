#include "recorder/supervisor/record.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>

#include "recorder/supervisor/job.h"
#include "recorder/supervisor/recorder.h"
#include "recorder/supervisor/say.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

// The pid keeps apart recordings that start in the same second.
fs::path FreshName() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("run-{:%Y%m%d-%H%M%S}-{}.rewind", local, getpid());
}

[[noreturn]] void RunUnrecorded(JobRunner& job, const RecordOptions& options, const Status& why) {
  Say(why.message() + "; the job runs, and is not recorded");
  job.Become(options.command);
}

}  // namespace

Status RecordAndExit(const RecordOptions& options) {
  if (options.command.empty()) return Status::Error("no command to record");
  const fs::path output = options.output.empty() ? FreshName() : options.output;
  JobRunner job;

  const Result<fs::path> library = FindPreloadLibrary();
  if (!library.ok()) RunUnrecorded(job, options, library.status());
  if (Status created = schema::CreateTraceFolder(output, options.replace); !created.ok()) {
    if (std::error_code ignored; fs::exists(output, ignored)) return created;
    RunUnrecorded(job, options, created);
  }
  Result<std::unique_ptr<Recorder>> opened =
      Recorder::Open(output, options.ring_parent, job.witness());
  if (!opened.ok()) {
    rmdir(output.c_str());
    RunUnrecorded(job, options, opened.status());
  }
  Recorder& recorder = **opened;
  recorder.NoteLimits(options.pacing.limits);

  const Time start = schema::Now();
  const pid_t pid =
      job.Start(options.command, JobVariables(options, *library, recorder.ring_folder()));
  if (pid < 0) {
    const Status failure = SystemError(options.command[0], "supervise");
    recorder.Finish();
    RunUnrecorded(job, options, failure);
  }
  recorder.Follow(pid, start, options.command);
  const ProcessNotice end = job.Wait([&](const ProcessNotice& orphan) { recorder.Note(orphan); });
  recorder.Note(end);
  recorder.Finish();

  if (!job.has_run()) {
    std::error_code ignored;
    fs::remove_all(output, ignored);
  } else {
    // Whoever pressed Ctrl-C or closed the pipe knows why the job ended.
    if (end.exit_code != 0 && end.signal != SIGINT && end.signal != SIGPIPE) {
      job.RunAside({OwnExecutable(), "report", "--", output});
    }
    Say("recorded " + output.string());
  }
  job.DismissWitness();
  ExitLike(end);
}

}  // namespace gpurewind
