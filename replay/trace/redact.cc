#include "replay/trace/redact.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "replay/trace/public_words.h"
#include "schema/host_evidence.h"
#include "schema/launch_facts.h"

namespace gpurewind {
namespace {

constexpr size_t npos = std::string_view::npos;

// Their files' names are public, and tell a diagnosis what a thread was doing.
constexpr std::string_view kPublicPackages[] = {
    "torch",      "torchvision",  "triton",    "jax",       "jaxlib",           "flax",
    "numpy",      "tensorflow",   "lightning", "deepspeed", "lightning_fabric", "pytorch_lightning",
    "accelerate", "transformers", "cupy",      "nvidia"};
constexpr std::string_view kPublicLibraries[] = {
    "libc.",     "libc-",      "libpthread", "libstdc++",   "libpython",   "libgomp",
    "ld-linux",  "libnccl",    "libnvidia",  "libtorch",    "libc10",      "libgpurewind",
    "libcuda.",  "libcudart.", "libcudart-", "libcublas",   "libcudnn",    "libcufft",
    "libcufile", "libcupti",   "libcurand",  "libcusolver", "libcusparse", "libcutensor"};
constexpr std::string_view kPublicPrograms[] = {
    "python", "torchrun", "bash", "sh", "srun", "mpirun", "timeout", "systemd", "slurmstepd"};
constexpr std::string_view kPublicPaths[] = {"/", "/dev/shm"};

bool IsAlphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool IsPathEnd(char letter) { return std::string_view("\"'`<>()[]{},;\n").find(letter) != npos; }

template <size_t N>
bool StartsWithAny(std::string_view text, const std::string_view (&starts)[N]) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return text.starts_with(start); });
}

std::string_view LastPart(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// The length of the IPv4 address at the start of `text`, or 0.
size_t AddressLength(std::string_view text) {
  const std::string_view run = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view address = run.substr(0, run.find_last_not_of('.') + 1);
  return std::ranges::count(address, '.') == 3 ? address.size() : 0;
}

// The length of the path at the start of `text`, or 0. A name may have spaces, so a path goes on
// for as long as further words have slashes.
size_t PathLength(std::string_view text) {
  const std::string_view open =
      text.substr(0, std::ranges::find_if(text, IsPathEnd) - text.begin());
  const std::string_view word = open.substr(0, open.find_first_of(" =\t"));
  const bool is_rooted = word.starts_with('/') || word.starts_with("~/") ||
                         word.starts_with("./") || word.starts_with("../") ||
                         word.find("://") != npos || word.find(":\\") == 1;
  // A label such as "forward/attention" is no path.
  const bool names_file = word.find('/') != npos && LastPart(word).find('.') != npos;
  const bool is_nested = std::ranges::count(word, '/') >= 2;
  if (word.size() < 2 || !(is_rooted || names_file || is_nested)) return 0;
  return std::min(open.find_first_of(" \t", open.find_last_of("/\\")), open.size());
}

class Redactor {
 public:
  explicit Redactor(Trace& trace) : trace_(trace), names_(trace.names) {
    for (const Session& session : trace.sessions) LearnHost(std::string(names_[session.host]));
    for (const Process& process : trace.processes) LearnHost(std::string(names_[process.host]));
    // A host of which nothing else could be read is named only here.
    constexpr std::string_view kBeforeHost = "the recording on ";
    for (const auto& gap : trace.gaps) {
      std::string_view reason = names_[gap.reason];
      if (!reason.starts_with(kBeforeHost)) continue;
      reason.remove_prefix(kBeforeHost.size());
      LearnHost(std::string(reason.substr(0, reason.find(' '))));
    }
  }

  void Run() {
    Clean(trace_.facts);
    Clean(trace_.gaps);
    for (Session& session : trace_.sessions) Clean(session);
    for (Process& process : trace_.processes) Clean(process);
    trace_.facts[kRedactedFact] = "1";
    trace_.warnings.clear();
  }

 private:
  // "file-3" for the third distinct text of that kind.
  std::string Alias(std::string_view kind, std::string_view text) {
    auto& numbers = aliases_[kind];
    return fmt::format("{}-{}", kind,
                       numbers.try_emplace(std::string(text), numbers.size() + 1).first->second);
  }

  void LearnHost(const std::string& name) {
    if (name.empty()) return;
    hosts_.emplace(name, Alias("node", name));
    if (AddressLength(name) == 0 && name.find('.') > 0) {
      hosts_.emplace(name.substr(0, name.find('.')), hosts_[name]);
    }
  }

  // The length of what must go at the start of `text`, or 0, and what takes its place.
  std::pair<size_t, std::string> PrivateStart(std::string_view text) {
    if (const size_t length = PathLength(text)) {
      const bool is_public = std::ranges::count(kPublicPaths, text.substr(0, length)) > 0;
      return {length, std::string(is_public ? text.substr(0, length) : "[path]")};
    }
    // Backwards, a full name comes before its first part.
    for (auto host = hosts_.rbegin(); host != hosts_.rend(); ++host) {
      const size_t length = host->first.size();
      if (text.starts_with(host->first) &&
          (length == text.size() || !IsAlphanumeric(text[length]))) {
        return {length, host->second};
      }
    }
    constexpr size_t kUuidLength = 40;
    if ((text.starts_with("GPU-") || text.starts_with("MIG-")) && text.size() >= kUuidLength) {
      return {kUuidLength, Alias("GPU", text.substr(0, kUuidLength))};
    }
    return {AddressLength(text), "[address]"};
  }

  std::string Scrubbed(std::string_view text) {
    std::string result;
    for (size_t at = 0; at < text.size();) {
      const bool starts_word = at == 0 || !IsAlphanumeric(text[at - 1]);
      const auto [length, replacement] =
          starts_word ? PrivateStart(text.substr(at)) : std::pair<size_t, std::string>();
      result += length > 0 ? replacement : std::string(1, text[at]);
      at += std::max<size_t>(length, 1);
    }
    return result;
  }

  std::string FileName(std::string_view path) {
    for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
      const size_t at = path.rfind(folder);
      if (at == npos) continue;
      const std::string_view inner = path.substr(at + folder.size());
      if (std::ranges::count(kPublicPackages, inner.substr(0, inner.find('/'))) > 0) {
        return fmt::format("/site-packages/{}", inner);
      }
    }
    if (const size_t at = path.rfind("/lib/python3.");
        at != npos && path.find("-packages/") == npos) {
      return std::string(path.substr(at));
    }
    const std::string_view name = LastPart(path);
    if (name.find(".so") != npos && StartsWithAny(name, kPublicLibraries)) return std::string(name);
    if (path.starts_with('<') && path.find('/') == npos) return std::string(path);
    const bool is_installed = path.find("-packages/") != npos;
    return (is_installed ? "/site-packages/" : "") + Alias("file", path) +
           (name.ends_with(".py") ? ".py" : "");
  }

  std::string Program(std::string_view command) {
    const std::string_view first = command.substr(0, command.find(' '));
    const std::string_view name = LastPart(first);
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789.") + 1);
    std::string shown =
        std::ranges::count(kPublicPrograms, stem) > 0 ? std::string(name) : Alias("program", first);
    if (first == command) return shown;
    // A worker is known by this flag, or by having its parent's command.
    constexpr std::string_view kWorkerFlag = " --multiprocessing-fork";
    return fmt::format("{} [{}]{}", shown, Alias("arguments", command),
                       command.ends_with(kWorkerFlag) ? kWorkerFlag : "");
  }

  // torch.distributed's "[rank3]: " stays, and so does a traceback's place in a file.
  std::string StderrLine(std::string_view line) {
    constexpr std::string_view kRank = "[rank";
    constexpr std::string_view kFile = "  File \"";
    constexpr std::string_view kLine = "\", line ";
    const size_t rank_end =
        line.starts_with(kRank) ? line.find_first_not_of("0123456789", kRank.size()) : 0;
    const std::string prefix(line.substr(0, rank_end));
    line.remove_prefix(prefix.size());
    const size_t file = line.find(kFile);
    const size_t number = line.rfind(kLine);
    if (file == npos || number == npos || number < file + kFile.size())
      return prefix + OnlyPublicWords(line);
    const size_t start = file + kFile.size();
    const std::string_view rest = line.substr(number + kLine.size());
    const size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
    const std::string_view function = rest.substr(digits);
    const bool is_one_name = function.starts_with(", in ") && function.rfind(' ') == 4;
    return fmt::format("{}{}{}{}{}{}{}", prefix, OnlyPublicWords(line.substr(0, file)), kFile,
                       FileName(line.substr(start, number - start)), kLine, rest.substr(0, digits),
                       is_one_name ? Scrubbed(function) : OnlyPublicWords(function));
  }

  std::string Subject(std::string_view subject) {
    if (!subject.starts_with('/') || std::ranges::count(kPublicPaths, subject) > 0) {
      return Scrubbed(subject);
    }
    return "/" + Alias("path", subject);
  }

  template <typename Change>
  void Replace(StringId& id, Change change) {
    if (id != 0) id = names_.Intern(change(std::string(names_[id])));
  }

  void Scrub(StringId& id) {
    const auto [known, is_new] = scrubbed_.try_emplace(id, id);
    if (is_new) Replace(known->second, [&](std::string_view text) { return Scrubbed(text); });
    id = known->second;
  }

  void CleanStack(StackId& id) {
    const auto [known, is_new] = stacks_.try_emplace(id, id);
    if (is_new) {
      std::vector<Frame> frames(names_.stack(id).begin(), names_.stack(id).end());
      for (Frame& frame : frames) {
        Replace(frame.file, [&](std::string_view path) { return FileName(path); });
        Scrub(frame.function);
      }
      known->second = names_.InternStack(std::move(frames));
    }
    id = known->second;
  }

  // Rows that have a name, a stack, or both.
  template <typename Row>
  void Clean(std::vector<Row>& rows) {
    for (Row& row : rows) {
      if constexpr (requires { row.name; }) Scrub(row.name);
      if constexpr (requires { row.reason; }) Scrub(row.reason);
      if constexpr (requires { row.stack; }) CleanStack(row.stack);
    }
  }

  void Clean(Facts& facts) {
    Facts cleaned;
    for (const auto& [key, value] : facts) {
      const bool has_users_key = key.starts_with(kGroupFactPrefix);
      cleaned[has_users_key ? Scrubbed(key) : key] =
          key == kClockFact ? Alias("clock", value) : Subject(value);
    }
    facts = std::move(cleaned);
  }

  void CleanHost(StringId& id) {
    Replace(id, [&](const std::string& name) { return Alias("node", name); });
  }

  void CleanCommand(StringId& id) {
    Replace(id, [&](std::string_view command) { return Program(command); });
  }

  void Clean(Session& session) {
    CleanHost(session.host);
    Clean(session.facts);
    for (Reading& reading : session.readings) {
      Replace(reading.subject, [&](std::string_view subject) { return Subject(subject); });
    }
    for (Observation& seen : session.observations) {
      const std::string name(names_[seen.name]);
      if (name == host::kXid || name == host::kStacksTaken) {
        Scrub(seen.text);
      } else if (name == host::kProcessSeen || name == host::kNeighbour ||
                 name == host::kSignalReceived) {
        CleanCommand(seen.text);
      } else {
        Replace(seen.text, [&](std::string_view line) { return StderrLine(line); });
      }
    }
    for (ThreadSample& sample : session.thread_samples) {
      CleanThreadName(sample.thread_name);
      CleanStack(sample.python_stack);
      CleanStack(sample.native_stack);
    }
  }

  // A thread is named after its program unless it says otherwise.
  void CleanThreadName(StringId& id) {
    Replace(id, [&](const std::string& name) {
      const bool is_public =
          name.starts_with("pt_") || name.starts_with("python") || name == "MainThread";
      return is_public ? Scrubbed(name) : Alias("thread", name);
    });
  }

  void Clean(Process& process) {
    CleanHost(process.host);
    CleanCommand(process.command);
    Clean(process.facts);
    for (Device& device : process.devices) {
      Replace(device.uuid, [&](std::string_view uuid) { return Alias("GPU", uuid); });
    }
    for (Thread& thread : process.threads) CleanThreadName(thread.name);
    Clean(process.calls);
    Clean(process.operations);
    Clean(process.memory);
    Clean(process.ranges);
    Clean(process.communicators);
    Clean(process.collectives);
    Clean(process.workspaces);
    Clean(process.gaps);
    Clean(process.collapsed_calls);
    for (Trend& trend : process.trends) CleanStack(trend.stack);
    if (!std::exchange(process.attachments, {}).empty()) {
      process.gaps.push_back(
          {.reason = names_.Intern("dropped by pack --redact"), .kind = GapKind::NotCaptured});
    }
  }

  Trace& trace_;
  Names& names_;
  std::map<std::string, std::string> hosts_;
  std::map<std::string_view, std::map<std::string, size_t>> aliases_;
  std::unordered_map<StringId, StringId> scrubbed_;
  std::unordered_map<StackId, StackId> stacks_;
};

}  // namespace

void Redact(Trace& trace) { Redactor(trace).Run(); }

}  // namespace gpurewind
