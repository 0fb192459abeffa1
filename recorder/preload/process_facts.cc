#include "recorder/preload/process_facts.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>

#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"
#include "schema/facts.h"

namespace gpurewind::preload {
namespace {

// clang-format off
constexpr const char* kStoredVariables[] = {
    "RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_RESTART_COUNT",
    "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID",
    "SLURM_NTASKS", "SLURM_RESTART_COUNT",
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
    "PMI_RANK", "PMI_SIZE", "PMIX_RANK", "MV2_COMM_WORLD_RANK",
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUDA_SCALE_LAUNCH_QUEUES",
    "CUBLAS_WORKSPACE_CONFIG", "CUDNN_CONV_WSCAP_DBG",
    "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_BLOCKING_WAIT",
    "TORCH_NCCL_AVOID_RECORD_STREAMS", "TORCH_NCCL_USE_COMM_NONBLOCKING",
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE",
    "NCCL_CUMEM_ENABLE", "NCCL_COMM_BLOCKING",
    "XLA_PYTHON_CLIENT_ALLOCATOR", "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION",
    "TF_GPU_ALLOCATOR", "TF_FORCE_GPU_ALLOW_GROWTH",
    "CUPY_GPU_MEMORY_LIMIT", "JULIA_CUDA_MEMORY_POOL",
};
// clang-format on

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
  if (const char* folder = GetSettings().ring_folder; folder[0] != '\0') {
    const int length = std::snprintf(notice_path, sizeof notice_path, "%s/%s", folder, kNoticeFile);
    if (length >= static_cast<int>(sizeof notice_path)) notice_path[0] = '\0';
  }
  errno = jobs_errno;
}

std::string_view ReadStart(const char* path, std::span<char> buffer) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const ssize_t size = read(file, buffer.data(), buffer.size());
  close(file);
  return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

uint32_t CommandText() {
  char buffer[2048];
  std::string_view command = ReadStart("/proc/self/cmdline", buffer);
  while (command.ends_with('\0')) command.remove_suffix(1);
  std::replace(buffer, buffer + command.size(), '\0', ' ');
  return Text(command);
}

void WriteEnvironmentFacts() {
  for (const char* name : kStoredVariables) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    char key[64];
    std::snprintf(key, sizeof key, "%s%s", kEnvironmentFactPrefix, name);
    WriteFact(key, value);
  }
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

}  // namespace gpurewind::preload
