// Copies what a process writes to standard error, and notes the signals that it sends. The real
// call is made unchanged. All of this may run in a signal handler, or in the child of a vfork.
#include "recorder/preload/messages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>

#include "recorder/job_messages.h"
#include "recorder/preload/events.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

// Of one write, only the end can matter to a tail.
constexpr size_t kMaxCopy = 16 << 10;
constexpr size_t kMaxFormatted = 1 << 10;

// Neither is PER_PROCESS: a forked child inherits the mapping.
constinit char ring_path[PATH_MAX + sizeof kMessageFile] = {};
constinit std::atomic<MessageRing*> mapped_ring = nullptr;
// A shell's `echo >&2` writes to a copy of standard error. A pid, since vfork shares memory.
constinit std::atomic<pid_t> stdout_is_stderr_in = 0;

// Raw calls are no cancellation points.
MessageRing* Ring() {
  if (MessageRing* ring = mapped_ring; ring != nullptr || ring_path[0] == '\0') return ring;
  const long file = syscall(SYS_openat, AT_FDCWD, ring_path, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* memory = MAP_FAILED;
  if (syscall(SYS_lseek, file, 0, SEEK_END) == sizeof(MessageRing)) {
    memory = reinterpret_cast<void*>(syscall(SYS_mmap, nullptr, sizeof(MessageRing),
                                             PROT_READ | PROT_WRITE, MAP_SHARED, file, 0L));
  }
  syscall(SYS_close, file);
  if (memory != MAP_FAILED) mapped_ring = static_cast<MessageRing*>(memory);
  return mapped_ring;
}

// Unbuffered Python writes each blank and caret of a traceback by itself, which would overrun the
// ring. They wait here for the next write, and say nothing if none comes.
struct Filler {
  char text[sizeof JobMessage::bytes];
  uint8_t size;
};
constinit thread_local Filler filler{};

void Copy(const void* data, size_t size) {
  const std::string_view text(static_cast<const char*>(data), size);
  const bool is_filler = size <= sizeof filler.text && text.find_first_not_of(" ^~") == text.npos;
  if (!is_filler || filler.size + size > sizeof filler.text) {
    SendMessage(JobMessage::Kind::kStderr, {filler.text, std::exchange(filler.size, 0)});
  }
  if (is_filler) {
    const size_t used = std::min<size_t>(filler.size, sizeof filler.text - size);
    filler.size = used + text.copy(filler.text + used, size);
  } else {
    SendMessage(JobMessage::Kind::kStderr, text);
  }
}

bool IsStdoutRedirected() {
  const pid_t pid = stdout_is_stderr_in.load(std::memory_order_relaxed);
  return pid != 0 && pid == getpid();
}

bool IsStderr(int file) {
  return file == STDERR_FILENO || (file == STDOUT_FILENO && IsStdoutRedirected());
}

bool IsStderr(FILE* stream) {
  return stream == stderr || (stream == stdout && IsStdoutRedirected());
}

int Duplicate(const auto& call, int from, int to) {
  if (to == STDOUT_FILENO && (from == STDERR_FILENO || IsStdoutRedirected())) {
    stdout_is_stderr_in = from == STDERR_FILENO ? getpid() : 0;
  }
  return call.real(from, to);
}

ssize_t Write(const auto& call, int file, const void* data, size_t size) {
  const ssize_t written = call.real(file, data, size);
  if (written > 0 && IsStderr(file)) Copy(data, written);
  if (written < 0) NoteFailedWrite(file);
  return written;
}

ssize_t WriteParts(const auto& call, int file, const iovec* parts, int count) {
  const ssize_t written = call.real(file, parts, count);
  if (written < 0) NoteFailedWrite(file);
  size_t left = written > 0 && IsStderr(file) ? written : 0;
  for (int i = 0; i < count && left > 0; ++i) {
    const size_t size = std::min(left, parts[i].iov_len);
    Copy(parts[i].iov_base, size);
    left -= size;
  }
  return written;
}

// glibc's streams reach the kernel without passing through write's symbol.
size_t WriteItems(const auto& call, const void* data, size_t size, size_t count, FILE* stream) {
  const size_t written = call.real(data, size, count, stream);
  if (IsStderr(stream)) Copy(data, size * written);
  if (written < count && size > 0 && errno == ENOSPC) {
    const int file = fileno(stream);
    errno = ENOSPC;
    NoteFailedWrite(file);
  }
  return written;
}

int PutText(const auto& call, const char* text, FILE* stream) {
  if (IsStderr(stream)) Copy(text, std::strlen(text));
  return call.real(text, stream);
}

int PutLetter(const auto& call, int letter, FILE* stream) {
  if (const auto byte = static_cast<char>(letter); IsStderr(stream)) Copy(&byte, 1);
  return call.real(letter, stream);
}

int PutOutputLetter(const auto& call, int letter) {
  if (const auto byte = static_cast<char>(letter); IsStderr(stdout)) Copy(&byte, 1);
  return call.real(letter);
}

[[gnu::noinline]] void CopyFormatted(const char* format, va_list arguments) {
  const int jobs_errno = errno;
  char text[kMaxFormatted];
  va_list copy;
  va_copy(copy, arguments);
  const int size = std::vsnprintf(text, sizeof text, format, copy);
  va_end(copy);
  if (size >= static_cast<int>(sizeof text)) text[sizeof text - 1] = '\n';
  if (size > 0) Copy(text, std::min<size_t>(size, sizeof text));
  errno = jobs_errno;
}

int Print(const auto& call, FILE* stream, const char* format, va_list arguments) {
  if (IsStderr(stream)) CopyFormatted(format, arguments);
  return call.real(stream, format, arguments);
}

int PrintChecked(const auto& call, FILE* stream, int level, const char* format, va_list arguments) {
  if (IsStderr(stream)) CopyFormatted(format, arguments);
  return call.real(stream, level, format, arguments);
}

// Told first, since the sender may be among those that the signal ends.
void NoteSignal(pid_t target, int signal) {
  const JobMessage::SignalSent sent{target, signal};
  if (signal != 0)
    SendMessage(JobMessage::Kind::kSignalSent, {reinterpret_cast<const char*>(&sent), sizeof sent});
}

int Kill(const auto& call, pid_t target, int signal) {
  NoteSignal(target == 0 ? -getpgrp() : target, signal);
  return call.real(target, signal);
}

int KillGroup(const auto& call, pid_t group, int signal) {
  if (group >= 0) NoteSignal(group == 0 ? -getpgrp() : -group, signal);
  return call.real(group, signal);
}

using DuplicateFunction = int (*)(int, int);
using WriteFunction = ssize_t (*)(int, const void*, size_t);
using WritePartsFunction = ssize_t (*)(int, const iovec*, int);
using WriteItemsFunction = size_t (*)(const void*, size_t, size_t, FILE*);
using PutTextFunction = int (*)(const char*, FILE*);
using PutLetterFunction = int (*)(int, FILE*);
using PutOutputLetterFunction = int (*)(int);
using PrintFunction = int (*)(FILE*, const char*, va_list);
using PrintCheckedFunction = int (*)(FILE*, int, const char*, va_list);
using KillFunction = int (*)(pid_t, int);

}  // namespace

void SendMessage(JobMessage::Kind kind, std::string_view rest) {
  const int jobs_errno = errno;
  MessageRing* ring = !rest.empty() ? Ring() : nullptr;
  const bool is_text = kind == JobMessage::Kind::kStderr;
  const bool is_wanted = ring != nullptr && (!is_text || ring->wants_stderr);
  const Destination destination =
      is_wanted && is_text ? ring->DestinationOfStderr() : Destination::kShared;
  errno = jobs_errno;
  if (!is_wanted) return;

  rest.remove_prefix(rest.size() - std::min(rest.size(), kMaxCopy));
  JobMessage message{Now(), getpid(), kind, destination};
  uint64_t number = ring->Reserve((rest.size() - 1) / sizeof message.bytes + 1);
  for (; !rest.empty(); rest.remove_prefix(message.size)) {
    message.size = std::min(rest.size(), sizeof message.bytes);
    std::memcpy(message.bytes, rest.data(), message.size);
    ring->Put(number++, message);
  }
}

GPUREWIND_HOOK(dup2, DuplicateFunction, PlainLayer, Duplicate)
GPUREWIND_HOOK(write, WriteFunction, PlainLayer, Write)
GPUREWIND_HOOK(writev, WritePartsFunction, PlainLayer, WriteParts)
GPUREWIND_HOOK(fwrite, WriteItemsFunction, PlainLayer, WriteItems)
GPUREWIND_HOOK(fputs, PutTextFunction, PlainLayer, PutText)
GPUREWIND_HOOK(fputc, PutLetterFunction, PlainLayer, PutLetter)
GPUREWIND_HOOK(putc, PutLetterFunction, PlainLayer, PutLetter)
GPUREWIND_HOOK(putchar, PutOutputLetterFunction, PlainLayer, PutOutputLetter)
GPUREWIND_HOOK(vfprintf, PrintFunction, PlainLayer, Print)
GPUREWIND_HOOK(__vfprintf_chk, PrintCheckedFunction, PlainLayer, PrintChecked)
GPUREWIND_HOOK(kill, KillFunction, PlainLayer, Kill)
GPUREWIND_HOOK(killpg, KillFunction, PlainLayer, KillGroup)

// Variadic functions cannot be forwarded, so these become their v forms, as they do inside glibc.
#pragma GCC visibility push(default)
int Fprintf(FILE* stream, const char* format, ...) asm("fprintf");
int FprintfChecked(FILE* stream, int level, const char* format, ...) asm("__fprintf_chk");
int PrintfChecked(int level, const char* format, ...) asm("__printf_chk");
#pragma GCC visibility pop

int Fprintf(FILE* stream, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = hook_vfprintf::Hooked::Linked(stream, format, arguments);
  va_end(arguments);
  return result;
}

int FprintfChecked(FILE* stream, int level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = hook___vfprintf_chk::Hooked::Linked(stream, level, format, arguments);
  va_end(arguments);
  return result;
}

int PrintfChecked(int level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = hook___vfprintf_chk::Hooked::Linked(stdout, level, format, arguments);
  va_end(arguments);
  return result;
}

// Does now what would be unsafe in a signal handler. It opens nothing.
[[gnu::constructor]] static void PrepareMessages() {
  const int jobs_errno = errno;
  for (Hook* hook :
       {&hook_dup2::hook, &hook_write::hook, &hook_writev::hook, &hook_fwrite::hook,
        &hook_fputs::hook, &hook_fputc::hook, &hook_putc::hook, &hook_putchar::hook,
        &hook_vfprintf::hook, &hook___vfprintf_chk::hook, &hook_kill::hook, &hook_killpg::hook}) {
    FindLinkedFunction(*hook, nullptr);
  }
  FindInRingFolder(kMessageFile, ring_path);
  errno = jobs_errno;
}

}  // namespace gpurewind::recorder::preload
