#include "trace/formats/native/redact.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists/facts.h"
#include "base/lists/host_evidence.h"
#include "base/lists/launch_facts.h"
#include "base/lists/source_files.h"
#include "base/lists/step_names.h"
#include "base/secrets/names.h"
#include "trace/formats/native/public_words.h"
#include "trace/formats/native/redact_paths.h"

namespace gpurewind::inline trace {
namespace {

using secrets::IsAlphanumeric;

constexpr std::string_view kDigits = "0123456789";

// Each may have a version or a number after it.
// clang-format off
constexpr std::string_view kPublicPrograms[] = {
    "python", "torchrun", "bash", "sh", "srun", "mpirun", "timeout", "systemd", "slurmstepd"};
constexpr std::string_view kPublicThreads[] = {
    "MainThread", "gpurewind", "cuda-EvtHandlr", "pt_main_thread", "pt_autograd_", "pt_data_worker",
    "pt_data_pin", "pt_nccl_watchdg", "pt_nccl_heartbt", "pt_gloo_runloop", "pt_elastic"};
// clang-format on

bool IsAmong(std::string_view name, const auto& names) {
  return std::ranges::count(names, name.substr(0, name.find_last_not_of("0123456789.") + 1)) > 0;
}

// The length of the IPv4 or full IPv6 address at the start of `text`, or 0.
size_t AddressLength(std::string_view text) {
  constexpr size_t kMaxAddress = 45;
  text = text.substr(0, kMaxAddress);
  const std::string_view long_run = text.substr(0, text.find_first_not_of("0123456789abcdef:"));
  if (std::ranges::count(long_run, ':') >= 3 &&
      long_run.find_first_of(kDigits) != std::string_view::npos &&
      (long_run.size() == text.size() || !secrets::IsInName(text[long_run.size()]))) {
    return long_run.size();
  }
  const std::string_view run = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view address = run.substr(0, run.find_last_not_of('.') + 1);
  return std::ranges::count(address, '.') == 3 ? address.size() : 0;
}

// Of torchrun's "[default3]:" and torch.distributed's "[rank3]:".
size_t RankPrefixLength(std::string_view line) {
  size_t length = 0;
  for (const std::string_view start : {"[default", "[rank"}) {
    if (!line.substr(length).starts_with(start)) continue;
    const size_t end =
        std::min(line.find_first_not_of(kDigits, length + start.size()), line.size());
    if (line.substr(end).starts_with("]:")) length = end + 2;
  }
  return length;
}

}  // namespace

// "file-3" for the third distinct text of that kind.
std::string Redactor::Alias(std::string_view kind, std::string_view text) {
  if (text.empty()) return "";
  auto& numbers = aliases_[kind];
  return fmt::format("{}-{}", kind,
                     numbers.try_emplace(std::string(text), numbers.size() + 1).first->second);
}

std::string Redactor::Host(std::string_view name) {
  std::string alias = Alias("node", name);
  if (!name.empty()) hosts_.emplace(name, alias);
  if (const size_t dot = name.find('.');
      dot != std::string_view::npos && dot > 0 && AddressLength(name) == 0) {
    hosts_.emplace(name.substr(0, dot), alias);
  }
  return alias;
}

std::string Redactor::Uuid(std::string_view uuid) { return Alias("GPU", uuid); }

// The length of what must go, or 0, and what takes its place.
std::pair<size_t, std::string> Redactor::AddressAtStart(std::string_view text) {
  for (auto host = hosts_.lower_bound(text); host != hosts_.end() && host->first[0] == text[0];
       ++host) {
    const size_t length = host->first.size();
    if (text.starts_with(host->first) && (length == text.size() || !IsAlphanumeric(text[length]))) {
      return {length, host->second};
    }
  }
  constexpr size_t kUuidLength = 40;
  if ((text.starts_with("GPU-") || text.starts_with("MIG-")) && text.size() >= kUuidLength) {
    return {kUuidLength, Uuid(text.substr(0, kUuidLength))};
  }
  return {AddressLength(text), "[address]"};
}

std::string Redactor::WithoutAddresses(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const bool starts_word = at == 0 || !IsAlphanumeric(text[at - 1]);
    const auto [length, replacement] =
        starts_word ? AddressAtStart(text.substr(at)) : std::pair<size_t, std::string>();
    result += length > 0 ? std::string_view(replacement) : text.substr(at, 1);
    at += std::max<size_t>(length, 1);
  }
  return result;
}

std::string Redactor::Name(std::string_view name) {
  if (NamesTrainingStep(name) || IsPublicPath(name)) return std::string(name);
  const size_t path = FindPath(name);
  return WithoutAddresses(name.substr(0, path)) + (path != std::string_view::npos ? "[path]" : "");
}

// Two groups must not become one.
std::string Redactor::GroupName(std::string_view name) {
  return Name(name) == name ? std::string(name) : Alias("group", name);
}

std::string Redactor::GapReason(std::string_view reason) {
  // A host of which nothing else could be read is named only here.
  constexpr std::string_view kBeforeHost = "the recording on ";
  if (reason.starts_with(kBeforeHost)) {
    const std::string_view rest = reason.substr(kBeforeHost.size());
    Host(rest.substr(0, rest.find(' ')));
  }
  // Our own messages read "WHAT: PATH: WHY".
  std::string redacted;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = reason.find(": ");
    redacted += Name(reason.substr(0, end)) + (end != std::string_view::npos ? ": " : "");
    if (end != std::string_view::npos) reason.remove_prefix(end + 2);
  }
  return redacted;
}

// The folder stays as far as it tells the user's code from a library's.
std::string Redactor::FileName(std::string_view path) {
  if (std::optional<std::string> name = PublicFileName(path)) return *std::move(name);
  if (path.starts_with('<')) return fmt::format("<{}>", Alias("file", path));
  return (IsUsersFile(path) ? "" : "/site-packages/") + Alias("file", path) +
         (path.ends_with(".py") ? ".py" : "");
}

std::string Redactor::Command(std::string_view command) {
  const std::string_view first = command.substr(0, command.find(' '));
  const std::string_view name = first.substr(first.rfind('/') + 1);
  std::string shown = IsAmong(name, kPublicPrograms) ? std::string(name) : Alias("program", first);
  if (first == command) return shown;
  // A worker is known by this flag, or by having its parent's command.
  constexpr std::string_view kWorkerFlag = " --multiprocessing-fork";
  return fmt::format("{} [{}]{}", shown, Alias("arguments", command),
                     command.ends_with(kWorkerFlag) ? kWorkerFlag : "");
}

// A thread is named after its program unless it says otherwise.
std::string Redactor::ThreadName(std::string_view name) {
  return IsAmong(name, kPublicPrograms) || IsAmong(name, kPublicThreads) ? std::string(name)
                                                                         : Alias("thread", name);
}

// The rank stays, and so does a traceback's place in a file.
std::string Redactor::StderrLine(std::string_view line) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  const std::string prefix(line.substr(0, RankPrefixLength(line)));
  line.remove_prefix(prefix.size());
  const size_t file = line.find(kFile);
  const size_t number = line.rfind(kLine);
  if (file == std::string_view::npos || number == std::string_view::npos ||
      number < file + kFile.size()) {
    return prefix + OnlyPublicWords(line);
  }
  const size_t start = file + kFile.size();
  const std::string_view rest = line.substr(number + kLine.size());
  const size_t digits = std::min(rest.find_first_not_of(kDigits), rest.size());
  const std::string_view function = rest.substr(digits);
  // The fault handler leaves out the comma.
  const size_t space = function.rfind(' ');
  const bool is_one_name =
      space != std::string_view::npos &&
      (function.substr(0, space) == ", in" || function.substr(0, space) == " in");
  return fmt::format("{}{}{}{}{}{}{}", prefix, OnlyPublicWords(line.substr(0, file)), kFile,
                     FileName(line.substr(start, number - start)), kLine, rest.substr(0, digits),
                     is_one_name ? Name(function) : OnlyPublicWords(function));
}

std::string Redactor::Subject(std::string_view subject) {
  if (subject.starts_with("GPU-") && subject.find(',') == std::string_view::npos)
    return Uuid(subject);
  return subject.starts_with('/') && !IsPublicPath(subject) ? "/" + Alias("path", subject)
                                                            : Name(subject);
}

std::string Redactor::FactKey(std::string_view key) {
  if (!key.starts_with(kGroupFactPrefix))
    return FindPath(key) != std::string_view::npos ? Name(key) : std::string(key);
  key.remove_prefix(std::string_view(kGroupFactPrefix).size());
  const size_t dot = std::min(key.rfind('.'), key.size());
  return fmt::format("{}{}{}", kGroupFactPrefix, GroupName(key.substr(0, dot)), key.substr(dot));
}

std::string Redactor::FactValue(std::string_view key, std::string_view value) {
  if (key == kClockFact) return Alias("clock", value);
  if (key == "env.SLURM_JOB_ID") return Alias("run", value);
  return Subject(value);
}

std::string Redactor::Observed(std::string_view name, std::string_view text) {
  if (name == host::kXid) return Uuid(text);
  if (name == host::kStacksTaken) return Name(text);
  if (name == host::kProcessSeen || name == host::kNeighbour || name == host::kSignalReceived) {
    return Command(text);
  }
  return StderrLine(text);
}

}  // namespace gpurewind::inline trace
