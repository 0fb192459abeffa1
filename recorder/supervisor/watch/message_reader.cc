#include "recorder/supervisor/watch/message_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <ranges>

#include "base/lists/host_evidence.h"
#include "base/secrets/fingerprints.h"
#include "base/secrets/patterns.h"
#include "base/secrets/secrets.h"
#include "base/text.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

// Room for a chained Python traceback, and what a framework prints after it.
constexpr size_t kLinesPerProcess = 200;
constexpr size_t kNewestLines = 1000;
constexpr size_t kMaxLine = 1000;
// A line is cut only after it is masked, as half of a secret would not be recognised.
constexpr size_t kMaxUnmasked = kMaxLine + secrets::kMaxSecret;
constexpr size_t kMaxProcesses = 512;
constexpr size_t kMaxSignals = 1024;
// A writer that is killed between reserving and writing leaves a hole for ever.
constexpr Time kMaxWrite = 200 * kMillisecond;
// A process may catch a signal, clear up, and only then die of it.
constexpr Time kSignalLifetime = 60 * kSecond;

// Removes colours and cursor movements.
std::string WithoutEscapes(std::string_view text) {
  std::string plain;
  for (size_t start = 0; (start = text.find("\x1b[")) != std::string_view::npos;) {
    plain += text.substr(0, start);
    const size_t last = text.find_first_not_of("0123456789;:?", start + 2);
    text.remove_prefix(last == std::string_view::npos ? text.size() : last + 1);
  }
  return plain += text;
}

MessageRing::FileId IdOf(int descriptor) {
  const struct stat file = StatusOfDescriptor(descriptor);
  return {file.st_dev, file.st_ino};
}

}  // namespace

Result<MessageReader> MessageReader::Create(const std::filesystem::path& ring_folder,
                                            bool wants_stderr) {
  const std::filesystem::path path = ring_folder / kMessageFile;
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDWR | O_CREAT | O_EXCL));
  // Without its pages, a write to the ring would raise SIGBUS once shared memory is full.
  if (const int error = posix_fallocate(file.descriptor(), 0, sizeof(MessageRing)); error != 0) {
    unlink(path.c_str());
    errno = error;
    return SystemError(path, "create");
  }
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path, MappedFile::Access::kReadWrite));
  MessageRing& ring = mapped.As<MessageRing>();
  ring.wants_stderr = wants_stderr;
  ring.given_stdout = IdOf(STDOUT_FILENO);
  ring.given_stderr = IdOf(STDERR_FILENO);
  return MessageReader(std::move(mapped), ring_folder);
}

void MessageReader::Read(EvidenceLog& log) {
  const MessageRing& ring = file_.As<MessageRing>();
  const uint64_t end = ring.reserved;
  if (end - next_ > MessageRing::kSlots) {
    next_ = end - std::min(end, MessageRing::kSlots);
    for (auto& [pid, tail] : tails_) EndLine(tail);
    has_lost_messages_ = true;
    event_.clear();
  }
  for (; next_ < end; ++next_) {
    const std::optional<JobMessage> message = ring.Get(next_);
    if (message) {
      Take(*message, log);
      waiting_since_ = kNever;
    } else if (ring.reserved - next_ <= MessageRing::kSlots) {
      waiting_since_ = std::min(waiting_since_, schema::Now());
      if (schema::Now() - waiting_since_ < kMaxWrite) break;
    }
  }
  while (tails_.size() > kMaxProcesses) {
    tails_.erase(std::ranges::min_element(
        tails_, {}, [](const auto& entry) { return entry.second.open.time; }));
  }
}

void MessageReader::TakeEvent(const JobMessage& message, EvidenceLog& log) {
  event_.append(message.bytes, message.size);
  if (!event_.ends_with('\n') && event_.size() < kMaxUnmasked) return;
  const std::string event = std::exchange(event_, {});
  const size_t value = event.find(' ') + 1;
  const size_t text = event.find(' ', value) + 1;
  const auto* name =
      std::find(std::begin(host::kEvents), std::end(host::kEvents), event.substr(0, value - 1));
  if (name == std::end(host::kEvents) || text == 0) return;
  LearnSecretsIn(ring_folder_);
  log.Observe(message.time, *name, message.pid,
              LeadingNumber<int64_t>(event.substr(value)).value_or(0),
              MaskSecrets(event.substr(text, event.size() - text - 1)));
}

void MessageReader::Take(const JobMessage& message, EvidenceLog& log) {
  if (message.kind == JobMessage::Kind::kEvent) return TakeEvent(message, log);
  if (message.kind == JobMessage::Kind::kSignalSent) {
    Sent sent{message.time, message.pid};
    std::memcpy(&sent.signal, message.bytes, sizeof sent.signal);
    signals_.push_back(sent);
    if (signals_.size() > kMaxSignals) signals_.pop_front();
    return;
  }
  Tail& tail = tails_[message.pid];
  tail.open.time = message.time;
  tail.lacks_start |= std::exchange(has_lost_messages_, false);
  for (const char letter : std::string_view(message.bytes, message.size)) {
    if (letter == '\n') {
      EndLine(tail);
    } else if (letter == '\r') {
      tail.has_returned = true;
    } else {
      // A progress bar draws over itself, and only its last state is on the screen.
      if (std::exchange(tail.has_returned, false)) tail.open.text.clear();
      // A line is as private as its most private part.
      if (tail.open.text.empty() || message.destination > tail.open.destination) {
        tail.open.destination = message.destination;
      }
      if (tail.open.text.size() < kMaxUnmasked) tail.open.text += letter;
    }
  }
}

void MessageReader::EndLine(Tail& tail) {
  std::string text = WithoutEscapes(std::exchange(tail.open.text, {}));
  tail.has_returned = false;
  // The end of a line could be a secret without its name.
  if (std::exchange(tail.lacks_start, false)) return;
  if (text.find_first_not_of(" \t") == std::string::npos) return;
  if (text.find("PRIVATE KEY-----") != std::string::npos) {
    tail.is_in_key = text.find("-----END") == std::string::npos;
  } else if (tail.is_in_key) {
    tail.is_in_key = text.find(' ', text.find_first_not_of(' ')) == std::string::npos;
    if (tail.is_in_key) text = secrets::kMask;
  }
  tail.lines.push_back({tail.open.time, std::move(text), tail.open.destination});
  if (tail.lines.size() > kLinesPerProcess) tail.lines.pop_front();
}

void MessageReader::NoteEnd(const ProcessNotice& end) {
  std::erase(failed_, end.pid);
  if (end.exit_code > 0 || end.signal != 0) failed_.push_back(end.pid);
  if (failed_.size() > kMaxProcesses) failed_.pop_front();
}

void MessageReader::StoreLines(pid_t pid, EvidenceLog& log) {
  LearnSecretsIn(ring_folder_);
  Store(pid, log);
}

void MessageReader::Store(pid_t pid, EvidenceLog& log) {
  auto tail = tails_.extract(pid);
  if (!tail) return;
  EndLine(tail.mapped());
  const bool has_failed = std::ranges::count(failed_, pid) > 0;
  for (const StderrLine& line : WithoutPrivateLines(std::move(tail.mapped().lines), has_failed)) {
    log.Observe(line.time, host::kStderrLine, pid, line.is_silenced ? 1 : 0,
                MaskSecrets(line.text).substr(0, kMaxLine));
  }
}

void MessageReader::StoreNewestLines(EvidenceLog& log) {
  LearnSecretsIn(ring_folder_);
  std::multimap<Time, pid_t, std::greater<>> by_last_write;
  for (const auto& [pid, tail] : tails_) by_last_write.emplace(tail.open.time, pid);
  size_t stored = 0;
  for (const auto& [time, pid] : by_last_write) {
    if (stored >= kNewestLines) break;
    stored += tails_.at(pid).lines.size() + 1;
    Store(pid, log);
  }
}

std::optional<pid_t> MessageReader::SenderOf(int signal, pid_t pid, pid_t group) const {
  for (const Sent& sent : std::views::reverse(signals_)) {
    if (schema::Now() - sent.time > kSignalLifetime) break;
    const pid_t target = sent.signal.target;
    if (sent.signal.signal == signal && (target == pid || (group > 0 && target == -group))) {
      return sent.sender;
    }
  }
  return std::nullopt;
}

}  // namespace gpurewind::recorder
