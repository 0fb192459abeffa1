#include "recorder/preload/events.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>

#include "base/lists/host_evidence.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/messages.h"

namespace gpurewind::recorder::preload {
namespace {

// Of each kind that a job could repeat for ever.
constexpr int kMaxEvents = 256;
// A file is polled once it has been asked after this often in a row, and for this long.
constexpr uint32_t kMinPolls = 4;
constexpr Time kMinPolling = 1'000'000'000;

// snprintf is not safe in a signal handler.
class EventText {
 public:
  EventText& operator<<(std::string_view text) {
    for (const char letter : text.substr(0, kMaxPart)) {
      if (size_ + 1 < sizeof text_) text_[size_++] = letter == '\n' ? ' ' : letter;
    }
    return *this;
  }
  EventText& operator<<(int64_t number) {
    char digits[24];
    return *this << std::string_view(digits, std::to_chars(digits, std::end(digits), number).ptr);
  }
  std::string_view Finish() {
    text_[size_] = '\n';
    return {text_, size_ + 1};
  }

 private:
  static constexpr size_t kMaxPart = 400;
  char text_[1024];
  size_t size_ = 0;
};

bool IsWanted() { return GetSettings().ring_folder[0] != '\0' && GetSettings().layers.call_sites; }

bool HasRoom(std::atomic<int64_t>& count) { return count.fetch_add(1) < kMaxEvents; }

[[gnu::noinline]] void NoteEventOnFile(const char* name, int64_t value, int file) {
  const int jobs_errno = errno;
  char link[32] = "/proc/self/fd/";
  std::to_chars(link + std::strlen(link), std::end(link) - 1, file);
  char path[400];
  const long size = syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path);
  NoteEvent(name, value, {path, static_cast<size_t>(std::max(size, 0L))}, python::CurrentLine());
  errno = jobs_errno;
}

struct Poll {
  uint64_t subject;
  uint32_t count;
  Time since;
  Time next_note;
};
constinit thread_local Poll last_poll{};

// True now and then, ever more seldom, while a thread asks the same and gets the same answer.
bool KeepsAsking(uint64_t subject) {
  Poll& poll = last_poll;
  if (poll.subject != subject) poll = {subject};
  if (++poll.count < kMinPolls || !IsWanted()) return false;
  const Time now = schema::Now();
  if (poll.since == 0) poll = {subject, poll.count, now, now + kMinPolling};
  if (now < poll.next_note) return false;
  poll.next_note = now + (now - poll.since) / 2;
  return true;
}

int NoteStat(const char* path, int result) {
  if (result != 0 && errno != ENOENT) return result;
  const auto found = result == 0 ? host::PolledFile::kPresent : host::PolledFile::kMissing;
  if (KeepsAsking(HashBytes(path) + Word(found))) {
    NoteEvent(host::kPolling, static_cast<int64_t>(found), path, python::CurrentLine());
  }
  return result;
}

int Stat(const auto& call, const char* path, void* status) {
  return NoteStat(path, call.real(path, status));
}

int VersionedStat(const auto& call, int version, const char* path, void* status) {
  return NoteStat(path, call.real(version, path, status));
}

int LockFile(const auto& call, int file, int how) {
  const int result = call.real(file, how);
  if (result == 0) last_poll = {};
  if (result != 0 && errno == EWOULDBLOCK && KeepsAsking(1)) {
    NoteEventOnFile(host::kPolling, static_cast<int64_t>(host::PolledFile::kLocked), file);
  }
  return result;
}

// A handler of a crash, such as a loader worker's, ends by raising the signal again.
int Raise(const auto& call, int signal) {
  if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL) {
    NoteEvent(host::kCrashed, signal, "", python::CurrentLine());
  }
  return call.real(signal);
}

void Abort(const auto& call) {
  NoteEvent(host::kCrashed, SIGABRT, "", python::CurrentLine());
  call.real();
}

using StatFunction = int (*)(const char*, void*);
using VersionedStatFunction = int (*)(int, const char*, void*);
using LockFunction = int (*)(int, int);
using RaiseFunction = int (*)(int);
using AbortFunction = void (*)();

}  // namespace

[[gnu::noinline]] void NoteEvent(const char* name, int64_t value, std::string_view subject,
                                 const python::Line& line) {
  if (!IsWanted()) return;
  EventText text;
  text << name << " " << value << " " << subject;
  if (line.frame) {
    char buffer[400];
    text << "  File \"" << line.frame.file(buffer) << "\", line " << int64_t{line.number};
    text << ", in " << line.frame.function(buffer);
  }
  SendMessage(JobMessage::Kind::kEvent, text.Finish());
}

void NoteFailedWrite(int file) {
  static constinit std::atomic<int64_t> count = 0;
  if ((errno == ENOSPC || errno == EDQUOT) && IsWanted() && HasRoom(count)) {
    NoteEventOnFile(host::kDiskFull, errno, file);
  }
}

void NoteDroppedDescriptor() {
  static constinit std::atomic<int64_t> count = 0;
  rlimit limit{};
  if (!HasRoom(count) || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  NoteEvent(host::kOutOfFiles, static_cast<int64_t>(limit.rlim_cur), "", python::CurrentLine());
}

void NoteHandledException() {
  static constinit std::atomic<int64_t> count = 0;
  static constinit thread_local uint64_t noted = 0;
  const python::HandledException exception = python::FindHandledException();
  // An address is used again, so one that was left in between counts as new.
  if (std::exchange(noted, Word(exception.object)) == Word(exception.object) ||
      exception.object == nullptr || !HasRoom(count)) {
    return;
  }
  NoteEvent(host::kHandlingException, 0, python::NameOfType(python::TypeOf(exception.object)),
            exception.raised_at);
}

void NoteHandledSignal() {
  static constinit std::atomic<int64_t> count = 0;
  static constinit thread_local int noted = 0;
  const auto [signal, handler] = python::FindSignalHandler();
  if (std::exchange(noted, signal) == signal || signal == 0 || !HasRoom(count)) return;
  NoteEvent(host::kHandlingSignal, signal, "", handler);
}

// CPython asks through the first where it was built for glibc 2.33 or later, else through the
// second.
GPUREWIND_HOOK(stat64, StatFunction, PlainLayer, Stat)
GPUREWIND_HOOK(__xstat64, VersionedStatFunction, PlainLayer, VersionedStat)
GPUREWIND_HOOK(flock, LockFunction, PlainLayer, LockFile)
GPUREWIND_HOOK(raise, RaiseFunction, PlainLayer, Raise)
GPUREWIND_HOOK(abort, AbortFunction, PlainLayer, Abort)

// Does now what would be unsafe in a signal handler.
[[gnu::constructor]] static void PrepareEvents() {
  const int jobs_errno = errno;
  for (Hook* hook : {&hook_stat64::hook, &hook___xstat64::hook, &hook_flock::hook,
                     &hook_raise::hook, &hook_abort::hook}) {
    FindLinkedFunction(*hook, nullptr);
  }
  if (IsWanted()) python::PrepareCurrentLine();
  errno = jobs_errno;
}

}  // namespace gpurewind::recorder::preload
