// Runs a command, and writes its wall time, CPU time and peak memory to a file as JSON. A child of
// Python would inherit the interpreter's peak.
// usage: measure_command FILE COMMAND...
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "schema/records.h"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const gpurewind::Time start = gpurewind::schema::Now();
  const pid_t child = fork();
  if (child == 0) {
    execvp(argv[2], argv + 2);
    _exit(127);
  }
  int status = 0;
  rusage usage{};
  if (wait4(child, &status, 0, &usage) != child) return 1;
  const gpurewind::Time wall = gpurewind::schema::Now() - start;

  const auto nanoseconds = [](timeval time) {
    return time.tv_sec * 1'000'000'000 + time.tv_usec * 1000;
  };
  std::FILE* file = std::fopen(argv[1], "w");
  if (file == nullptr) return 1;
  std::fprintf(file, R"({"time": %ld, "cpu": %ld, "memory": %ld})", wall,
               nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime), usage.ru_maxrss * 1024);
  return std::fclose(file) == 0 && status == 0 ? 0 : 1;
}
