// A ring in the ring folder that all of a job's processes write and the supervisor reads: copies of
// their standard error, the signals that they send, and rare events. A writer never waits, so the
// job keeps its own standard error, and does not notice a supervisor that is slow or gone.
#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>

#include "schema/records.h"

namespace gpurewind::recorder {

inline constexpr char kMessageFile[] = "messages";

// Where a process's standard error leads.
enum class Destination : uint8_t {
  kShared,  // to a file that `record` was given, or into a pipe, socket or terminal
  kOwnFile,
  kNull,
};

// By a raw call, so that it is safe in a signal handler. All zeros if the descriptor is closed.
inline struct stat StatusOfDescriptor(int descriptor) {
  struct stat file{};
  syscall(SYS_fstat, descriptor, &file);
  return file;
}

struct JobMessage {
  enum class Kind : uint8_t { kStderr, kSignalSent, kEvent };
  // An event is one line, which may take several messages: its name, its value and its text, with a
  // space between each.
  struct SignalSent {
    int32_t target;  // as kill(2) takes it
    int32_t signal;
  };

  Time time;
  int32_t pid;
  Kind kind;
  Destination destination;
  uint8_t size;
  char bytes[105];
};

struct MessageRing {
  static constexpr uint64_t kSlots = 4096;

  struct FileId {
    dev_t device;
    ino_t inode;
  };

  struct Slot {
    static constexpr size_t kWords = sizeof(JobMessage) / 8;

    std::atomic<uint64_t> commit;  // the message's number plus one; 0 while it changes
    std::atomic<uint64_t> words[kWords];
  };
  static_assert(sizeof(Slot) == 128);

  // Gives the first of `count` numbers in a row, so that one write stays in one piece.
  uint64_t Reserve(uint64_t count) { return reserved.fetch_add(count); }

  void Put(uint64_t number, const JobMessage& message) {
    uint64_t words[Slot::kWords];
    std::memcpy(words, &message, sizeof words);
    Slot& slot = slots[number % kSlots];
    slot.commit.store(0);
    for (size_t i = 0; i < Slot::kWords; ++i) {
      slot.words[i].store(words[i], std::memory_order_release);
    }
    slot.commit.store(number + 1, std::memory_order_release);
  }

  // Empty if it is not yet written, or already overwritten.
  std::optional<JobMessage> Get(uint64_t number) const {
    const Slot& slot = slots[number % kSlots];
    if (slot.commit.load(std::memory_order_acquire) != number + 1) return std::nullopt;
    uint64_t words[Slot::kWords];
    for (size_t i = 0; i < Slot::kWords; ++i) {
      words[i] = slot.words[i].load(std::memory_order_acquire);
    }
    JobMessage message;
    std::memcpy(&message, words, sizeof message);
    if (slot.commit.load() != number + 1 || message.size > sizeof message.bytes)
      return std::nullopt;
    return message;
  }

  Destination DestinationOfStderr() const {
    constexpr dev_t kNullDevice = 0x103;
    const struct stat file = StatusOfDescriptor(STDERR_FILENO);
    const auto is = [&](const FileId& given) {
      return given.device == file.st_dev && given.inode == file.st_ino;
    };
    if (S_ISCHR(file.st_mode) && file.st_rdev == kNullDevice) {
      // If `record` was given /dev/null too, the job's own choice of it cannot be told. Then its
      // errors count, and the rest is private.
      return is(given_stderr) ? Destination::kOwnFile : Destination::kNull;
    }
    return !S_ISREG(file.st_mode) || is(given_stderr) || is(given_stdout) ? Destination::kShared
                                                                          : Destination::kOwnFile;
  }

  alignas(128) std::atomic<uint64_t> reserved;
  // These are set before the job starts.
  std::atomic<bool> wants_stderr;
  FileId given_stdout;
  FileId given_stderr;
  Slot slots[kSlots];
};

// The pid that may read the job's stacks. It is set only where Yama would otherwise forbid that.
inline constexpr char kTracerVariable[] = "GPUREWIND_TRACER";

}  // namespace gpurewind::recorder
