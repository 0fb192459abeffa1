#include "recorder/preload/notices.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>

#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

constinit char notice_path[PATH_MAX + sizeof kNoticeFile] = {};

void NoteEnd(pid_t pid, int exit_code, int signal) {
  SendNotice({Now(), ProcessNotice::Kind::kEnded, pid, exit_code, signal});
}

template <typename Wait>
pid_t WaitAndNote(int* status, Wait&& wait) {
  int own_status = 0;
  if (status == nullptr) status = &own_status;
  const pid_t pid = wait(status);
  if (pid > 0 && WIFEXITED(*status)) NoteEnd(pid, WEXITSTATUS(*status), 0);
  if (pid > 0 && WIFSIGNALED(*status)) NoteEnd(pid, -1, WTERMSIG(*status));
  return pid;
}

pid_t WaitPid(const auto& call, pid_t pid, int* status, int options, auto... usage) {
  return WaitAndNote(status, [&](int* out) { return call.real(pid, out, options, usage...); });
}

pid_t WaitAny(const auto& call, int* status, auto... rest) {
  return WaitAndNote(status, [&](int* out) { return call.real(out, rest...); });
}

int WaitId(const auto& call, idtype_t type, id_t id, siginfo_t* info, int options) {
  const int result = call.real(type, id, info, options);
  if (result != 0 || info == nullptr || info->si_pid <= 0) return result;
  if (info->si_code == CLD_EXITED) NoteEnd(info->si_pid, info->si_status, 0);
  if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED) {
    NoteEnd(info->si_pid, -1, info->si_status);
  }
  return result;
}

using Wait3 = pid_t (*)(int*, int, rusage*);
using Wait4 = pid_t (*)(pid_t, int*, int, rusage*);
using WaitWithOneArgument = pid_t (*)(int*);

}  // namespace

GPUREWIND_HOOK(waitpid, decltype(&::waitpid), PlainLayer, WaitPid)
GPUREWIND_HOOK(wait4, Wait4, PlainLayer, WaitPid)
GPUREWIND_HOOK(wait3, Wait3, PlainLayer, WaitAny)
GPUREWIND_HOOK(wait, WaitWithOneArgument, PlainLayer, WaitAny)
GPUREWIND_HOOK(waitid, decltype(&::waitid), PlainLayer, WaitId)

// Does now what would be unsafe in a signal handler, and reads the settings before the program can
// change its environment. It starts nothing.
[[gnu::constructor]] static void PrepareForSignalHandlers() {
  const int jobs_errno = errno;
  for (Hook* hook : {&hook_waitpid::hook, &hook_wait4::hook, &hook_wait3::hook, &hook_wait::hook,
                     &hook_waitid::hook}) {
    FindLinkedFunction(*hook, nullptr);
  }
  FindInRingFolder(kNoticeFile, notice_path);
  errno = jobs_errno;
}

void SendNotice(const ProcessNotice& notice) {
  if (notice_path[0] == '\0') return;
  const int jobs_errno = errno;
  // Raw calls are no cancellation points. Being its own reader spares the job a SIGPIPE.
  const long fifo = syscall(SYS_openat, AT_FDCWD, notice_path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (fifo >= 0) {
    syscall(SYS_write, fifo, &notice, sizeof notice);
    syscall(SYS_close, fifo);
  }
  errno = jobs_errno;
}

}  // namespace gpurewind::recorder::preload
