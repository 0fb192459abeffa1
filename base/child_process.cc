#include "base/child_process.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>

#include "base/text.h"
#include "base/units.h"

namespace gpurewind {
namespace {

constexpr Time kTimeToLeave = 5'000'000'000;
// The driver frees a killed process's memory before the process is gone.
constexpr Time kTimeToDie = 60'000'000'000;

}  // namespace

SharedMemory::SharedMemory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  bytes_ = {static_cast<char*>(memory), bytes};
}

SharedMemory::~SharedMemory() { munmap(bytes_.data(), bytes_.size()); }

ChildProcess::ChildProcess(const std::function<void()>& body) {
  int ends[2];
  const pid_t parent = getpid();
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  pid_ = fork();
  const int error = errno;
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    // An exception must not unwind into the parent's code.
    [&]() noexcept { body(); }();
    for (char byte = 0; read(ends[1], &byte, 1) < 0 && errno == EINTR;) {
    }
    _exit(0);
  }
  close(ends[1]);
  leash_ = ends[0];
  if (pid_ < 0) {
    close(leash_);
    throw std::system_error(error, std::generic_category(), "fork");
  }
}

ChildProcess::~ChildProcess() {
  // Later children hold copies of the socket, so closing it would not be enough.
  shutdown(leash_, SHUT_RDWR);
  close(leash_);
  const auto has_ended = [this] { return Poll().has_value(); };
  if (WaitUntil(has_ended, kTimeToLeave)) return;
  Kill();
  WaitUntil(has_ended, kTimeToDie);
}

std::optional<int> ChildProcess::Poll() {
  int status = 0;
  // If SIGCHLD is ignored, an ended child has no status to give.
  if (!status_ && waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
  return status_;
}

void ChildProcess::Kill() {
  if (!Poll()) kill(pid_, SIGKILL);
}

bool WaitUntil(const std::function<bool()>& done, int64_t patience) {
  constexpr Time kMinPause = 500'000;
  constexpr Time kMaxPause = 10'000'000;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const Time waited = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    if (waited > patience) return false;
    std::this_thread::sleep_for(
        std::chrono::nanoseconds(std::clamp(waited / 8, kMinPause, kMaxPause)));
  }
  return true;
}

Status AskChildForBytes(std::string_view who, int64_t patience, std::span<char> answer,
                        const std::function<Status()>& ask) {
  struct Reply {
    std::atomic<bool> is_given;
    char failure[512];
  };
  const SharedMemory memory(sizeof(Reply) + answer.size());
  Reply& reply = *new (memory.bytes().data()) Reply();
  const std::span<char> shared_answer = memory.bytes().subspan(sizeof(Reply));
  ChildProcess child([&] {
    ask().message().copy(reply.failure, sizeof reply.failure - 1);
    std::ranges::copy(answer, shared_answer.begin());
    reply.is_given = true;
  });
  if (!WaitUntil([&] { return reply.is_given || child.Poll(); }, patience)) {
    child.Kill();
    return Status::Error(fmt::format("{} did not answer in {}", who, FormatDuration(patience)));
  }
  if (!reply.is_given) return Status::Error(fmt::format("{} crashed", who));
  if (reply.failure[0] != '\0') return Status::Error(reply.failure);
  std::ranges::copy(shared_answer, answer.begin());
  return {};
}

}  // namespace gpurewind
