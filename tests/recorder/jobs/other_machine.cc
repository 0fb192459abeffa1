// Preloaded into `gpurewind record`, this makes it see another machine.
//   TEST_HOST           its name
//   TEST_CLOCK_AHEAD    nanoseconds by which its wall clock is wrong
//   TEST_FROZEN_FOLDER  a path under which every change waits, while FOLDER.frozen exists
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>

namespace {

template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void WaitWhileFrozen(std::string_view path) {
  const char* folder = std::getenv("TEST_FROZEN_FOLDER");
  if (folder == nullptr || !path.starts_with(folder)) return;
  // One long wait, as a frozen file system's is: the FIFO's opening ends when the test thaws it.
  const std::string flag = std::string(folder) + ".frozen";
  close(Next<int(const char*, int, ...)>("open")(flag.c_str(), O_RDONLY));
}

}  // namespace

extern "C" {

int gethostname(char* name, size_t size) noexcept {
  const char* host = std::getenv("TEST_HOST");
  if (host == nullptr) return Next<decltype(gethostname)>("gethostname")(name, size);
  std::snprintf(name, size, "%s", host);
  return 0;
}

int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static auto* const real = Next<decltype(clock_gettime)>("clock_gettime");
  const int result = real(clock, now);
  const char* ahead = clock == CLOCK_REALTIME ? std::getenv("TEST_CLOCK_AHEAD") : nullptr;
  // The job's timed waits would be as much too long.
  if (ahead == nullptr || std::string_view(program_invocation_short_name) != "gpurewind") {
    return result;
  }
  constexpr long kSecond = 1'000'000'000;
  const long time = now->tv_sec * kSecond + now->tv_nsec + std::strtol(ahead, nullptr, 10);
  *now = {time / kSecond, time % kSecond};
  return result;
}

int mkdir(const char* path, mode_t mode) noexcept {
  WaitWhileFrozen(path);
  return Next<decltype(mkdir)>("mkdir")(path, mode);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  WaitWhileFrozen(path);
  return Next<int(const char*, int, ...)>("open")(path, flags, mode);
}

ssize_t write(int file, const void* bytes, size_t size) {
  char path[4096];
  const ssize_t length =
      readlink(("/proc/self/fd/" + std::to_string(file)).c_str(), path, sizeof path);
  if (length > 0) WaitWhileFrozen({path, static_cast<size_t>(length)});
  return Next<decltype(write)>("write")(file, bytes, size);
}

}  // extern "C"
