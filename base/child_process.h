#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "base/status.h"

namespace gpurewind {

// Zeroed memory that stays shared with the children forked later. Only what is written costs RAM.
class SharedMemory {
 public:
  explicit SharedMemory(size_t bytes);  // throws std::bad_alloc
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  std::span<char> bytes() const { return bytes_; }

 private:
  std::span<char> bytes_;
};

// A forked copy of this process. It never outlives this object, or this process.
class ChildProcess {
 public:
  // The child's standard output goes to standard error, since libraries print there. Once `body`
  // has returned, the child stays until this object goes: its peers may still be using its memory.
  explicit ChildProcess(const std::function<void()>& body);  // throws std::system_error
  ChildProcess(const ChildProcess&) = delete;
  ~ChildProcess();

  // The status from waitpid, once the child has ended.
  std::optional<int> Poll();
  // Does not wait: a process that holds a hung GPU can take long to go.
  void Kill();

 private:
  pid_t pid_;
  int leash_;  // closing it lets the child go
  std::optional<int> status_;
};

// Calls `done` every few milliseconds until it says yes, or for `patience` nanoseconds.
bool WaitUntil(const std::function<bool()>& done, int64_t patience);

// Runs `ask` in a child, and brings back the bytes that it wrote into `answer`. If the child
// crashes or takes longer than `patience`, the error says so of `who`.
Status AskChildForBytes(std::string_view who, int64_t patience, std::span<char> answer,
                        const std::function<Status()>& ask);

template <typename T>
  requires std::is_trivially_copyable_v<T>
Result<T> AskChild(std::string_view who, int64_t patience, const std::function<Result<T>()>& ask) {
  T answer{};
  const std::span bytes(reinterpret_cast<char*>(&answer), sizeof answer);
  RETURN_IF_ERROR(AskChildForBytes(who, patience, bytes, [&]() -> Status {
    ASSIGN_OR_RETURN(answer, ask());
    return {};
  }));
  return answer;
}

}  // namespace gpurewind
