#include <fmt/format.h>

#include <csignal>

#include "analysis/diagnose/diagnoses.h"
#include "analysis/diagnose/host/origin.h"
#include "analysis/diagnose/host/thresholds.h"
#include "base/text.h"

namespace gpurewind::analysis {
namespace {

// Programs abort or crash on a CUDA error without a word, and libraries rename such errors.
bool MayBeTheDevices(const Origin& origin) {
  if (origin.error && origin.error->IsAboutDevice()) return true;
  if (origin.member == nullptr) return false;
  const ProcessSummary& summary = origin.member->summary;
  if (summary.first_fault) return true;
  if (origin.error && origin.error->kind == PrintedError::Kind::kPython) return false;
  // PyTorch's watchdog aborts a rank that has waited too long for its peers.
  return (origin.signal() == SIGABRT && !summary.unfinished.empty() &&
          !origin.member->process.communicators.empty()) ||
         (summary.last_error && summary.last_error->end > origin.time - kMaxComplaint &&
          summary.last_error->start >= summary.last_work.value_or(0));
}

std::string_view MeaningOf(int32_t signal) {
  switch (signal) {
    case SIGSEGV:
      return "it touched host memory that it may not";
    case SIGBUS:
      return "it touched a mapped page with nothing behind it: a file that was cut short, or a "
             "file system that was full";
    case SIGILL:
      return "it met an instruction that this CPU lacks, or a deliberate trap";
    case SIGFPE:
      return "it divided an integer by zero";
    case SIGXFSZ:
      return "it wrote past the limit on a file's size";
    case SIGABRT:
      return "it called abort, as a failed check does";
    default:
      return "it crashed";
  }
}

}  // namespace

std::optional<Verdict> HostError(const Job& job) {
  const HostCase host(job);
  if (!host.origin() || host.cancellation()) return std::nullopt;
  const Origin& origin = *host.origin();
  const std::optional<PrintedError>& error = origin.error;
  const bool has_crashed = origin.member != nullptr && HasCrashed(origin.member->process) &&
                           origin.outside->SenderTo(origin.pid).value_or(origin.pid) == origin.pid;
  if ((!error && !has_crashed) || MayBeTheDevices(origin)) return std::nullopt;
  // A rank that has lost a peer is no culprit, and the peer's side may not be in the trace.
  if (error && (error->IsAboutPeer() || error->Mentions({"keyboardinterrupt"})))
    return std::nullopt;

  const bool is_python = error && error->kind == PrintedError::Kind::kPython;
  const std::string where = error && !error->site.empty() ? " at " + Printable(error->site) : "";
  Verdict verdict = host.VerdictOn(
      VerdictKind::kHostError,
      is_python ? fmt::format("The job failed: {} raised an exception{}.", origin.Label(), where)
                : fmt::format("The job failed: {} {}{}.", origin.Label(), origin.Ending(), where));
  if (error && (!has_crashed || error->kind != PrintedError::Kind::kMessage)) {
    verdict.cause = origin.was_uncaught && !origin.is_tied_by_exit_code
                        ? Observed(Quoted(error->text), verdict.place)
                        : Inferred(Quoted(error->text), verdict.place);
    if (is_python && !origin.was_uncaught) {
      verdict.evidence.push_back(
          Inferred("that is the last exception that it printed; the trace does not prove that it "
                   "died of it"));
    }
    if (error->kind == PrintedError::Kind::kMessage) {
      verdict.cause = Inferred("its last words were: " + Quoted(error->text), verdict.place);
    }
    for (const std::string& other : error->others) {
      verdict.evidence.push_back(
          Observed((error->kind == PrintedError::Kind::kMessage ? "printed before it: "
                                                                : "printed with it: ") +
                   Quoted(other)));
    }
  } else {
    verdict.cause = Inferred(std::string(MeaningOf(*origin.signal())), verdict.place);
    if (error) verdict.evidence.push_back(Observed("it had said: " + Quoted(error->text)));
  }
  if (origin.member != nullptr && (is_python || origin.member->summary.last_call)) {
    const std::optional<Call>& call = origin.member->summary.last_call;
    verdict.evidence.push_back(
        is_python
            ? Observed("then it " + origin.Ending(), origin.member->At(origin.member->process.end))
            : Observed("the last CUDA call was by " + job.Describe(*origin.member, *call),
                       origin.member->At(*call)));
  }
  if (origin.is_tied_by_exit_code) {
    verdict.evidence.push_back(Inferred(
        "its parent failed at once after it, without a word, and so seems to pass that on"));
  }
  NoteCleanDevice(job, origin, verdict);
  verdict.advice.push_back(
      Inferred(has_crashed && !is_python
                   ? "run it again with core files on (ulimit -c unlimited), and for Python with "
                     "PYTHONFAULTHANDLER=1, to see where"
                   : "start from that message: no queue limit or allocator setting bears on it"));
  verdict.figures.push_back({"error", error ? Printable(error->text) : Metric::Value()});
  verdict.figures.push_back(
      {"site", where.empty() ? Metric::Value() : Metric::Value(Printable(error->site))});
  verdict.figures.push_back({"signal", OrUnknown(origin.signal())});
  return verdict;
}

}  // namespace gpurewind::analysis
