// Counts the locks, allocations and system calls of launches that the recorder has seen before. Run
// it under `gpurewind record`. It fails if there are any, or if it cannot see those that it makes.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iterator>

#include "tests/benchmarks/null_driver.h"

namespace {

// Enough to go round the ring.
constexpr uint64_t kLaunches = 100'000;

struct Counts {
  std::atomic<int> locks;
  std::atomic<int> allocations;
  std::atomic<int> system_calls;
};

Counts deliberate;
Counts in_launches;
thread_local Counts* volatile counts = nullptr;

void Count(std::atomic<int> Counts::* what) {
  if (counts != nullptr) ++(counts->*what);
}

// From here on, the thread's system calls raise SIGSYS instead of running.
bool TrapSystemCalls() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 2, 0),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 1, 0),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(rules), rules};
  std::signal(SIGSYS, [](int) { Count(&Counts::system_calls); });
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

void* Launch(void* /*unused*/) {
  for (uint64_t i = 0; i < 1000; ++i) gpurewind::LaunchThrough(cuLaunchKernel, i);
  counts = &deliberate;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  void* volatile memory = std::malloc(1);
  std::free(memory);
  if (!TrapSystemCalls()) return nullptr;
  syscall(SYS_getppid);

  counts = &in_launches;
  for (uint64_t i = 0; i < kLaunches; ++i) gpurewind::LaunchThrough(cuLaunchKernel, i);
  syscall(SYS_exit, 0);
  return nullptr;
}

}  // namespace

extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);

void* malloc(size_t size) {
  Count(&Counts::allocations);
  return __libc_malloc(size);
}

void* calloc(size_t count, size_t size) {
  Count(&Counts::allocations);
  return __libc_calloc(count, size);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  Count(&Counts::locks);
  while (pthread_mutex_trylock(mutex) != 0) sched_yield();
  return 0;
}

}  // extern "C"

int main() {
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, Launch, nullptr) != 0) return 1;
  pthread_join(thread, nullptr);
  if (deliberate.locks != 1 || deliberate.allocations != 1 || deliberate.system_calls != 1) {
    std::fputs("quiet_launch: cannot watch this thread\n", stderr);
    return 77;
  }
  std::printf("{\"locks\": %d, \"allocations\": %d, \"system_calls\": %d}\n",
              in_launches.locks.load(), in_launches.allocations.load(),
              in_launches.system_calls.load());
  return in_launches.locks + in_launches.allocations + in_launches.system_calls == 0 ? 0 : 1;
}
