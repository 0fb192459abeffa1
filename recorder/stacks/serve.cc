#include "recorder/stacks/serve.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <vector>

#include "recorder/stack_request.h"

namespace gpurewind::recorder::stacks {
namespace {

[[noreturn]] void Become(char* words, const char* end, const StackRequest::Files& files) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGCHLD, SIG_DFL);
  close(STDIN_FILENO);
  dup2(files[0], STDOUT_FILENO);
  dup2(files[1], STDERR_FILENO);
  std::vector<char*> arguments;
  for (; words < end; words += std::strlen(words) + 1) arguments.push_back(words);
  arguments.push_back(nullptr);
  execv(arguments[0], arguments.data());
  std::perror("cannot run");
  _exit(1);
}

}  // namespace

int Serve() {
  // The kernel then reaps the children.
  std::signal(SIGCHLD, SIG_IGN);
  // A scheduler's warnings go to every process, and the job may live on.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    char words[1 << 14] = {};
    StackRequest request(words, sizeof words - 1);
    const ssize_t size = recvmsg(STDIN_FILENO, request.message(), MSG_CMSG_CLOEXEC);
    if (size <= 0) return 0;
    const pid_t child = fork();
    if (child == 0) Become(words, words + size, request.files());
    for (const int file : request.files()) close(file);
    send(STDIN_FILENO, &child, sizeof child, MSG_NOSIGNAL);
  }
}

}  // namespace gpurewind::recorder::stacks
