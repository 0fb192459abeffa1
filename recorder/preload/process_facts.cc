#include "recorder/preload/process_facts.h"

#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>

#include "base/lists/facts.h"
#include "base/secrets/fingerprints.h"
#include "recorder/preload/read_start.h"
#include "recorder/preload/recording.h"

#pragma weak gnu_get_libc_version

namespace gpurewind::recorder::preload {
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

void NoteSecret(secrets::Fingerprint fingerprint) {
  constexpr size_t kNameSize = 16 + sizeof secrets::kFingerprintSuffix;
  char name[kNameSize];
  std::snprintf(name, sizeof name, "%016" PRIx64 "%s", fingerprint, secrets::kFingerprintSuffix);
  char path[PATH_MAX + kNameSize] = {};
  FindInRingFolder(name, path);
  if (path[0] == '\0') return;
  const long file =
      syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file >= 0) syscall(SYS_close, file);
}

// A script may fetch a secret that `record` never saw, and hand it to a command that ends at once.
[[gnu::constructor]] void NoteSecrets(int /*count*/, char** arguments) {
  const int jobs_errno = errno;
  // Only glibc gives a constructor the arguments.
  if (&gnu_get_libc_version != nullptr) secrets::ForEachFingerprint(arguments, NoteSecret);
  secrets::ForEachFingerprint(environ, NoteSecret);
  errno = jobs_errno;
}

}  // namespace

uint32_t CommandText() {
  char buffer[2048];
  std::string_view command = ReadStart("/proc/self/cmdline", buffer);
  const bool is_cut = command.size() >= sizeof buffer - 1;
  while (command.ends_with('\0')) command.remove_suffix(1);
  std::replace(buffer, buffer + command.size(), '\0', ' ');
  // Half of a secret would not be recognised.
  while (is_cut && !command.empty() && !command.ends_with(' ')) command.remove_suffix(1);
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

}  // namespace gpurewind::recorder::preload
