// A library that is loaded with RTLD_DEEPBIND finds the driver, and dlsym, past the hooks.
#include <cuda.h>

#include <cerrno>
#include <cstdlib>

#include "recorder/preload/coverage.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

// If such a library did all of the process's CUDA work, no hook has started a recording.
void NoteUnseenUseOfDriver() {
  void* driver = IsRecordingProcess() ? nullptr : LoadedLibrary("libcuda.so.1");
  decltype(&cuDeviceGetCount) count_devices = nullptr;
  if (driver == nullptr || !FindSymbol(driver, "cuDeviceGetCount", count_devices)) return;
  int count = 0;
  const CUresult status = count_devices(&count);
  if ((status == CUDA_SUCCESS || status == CUDA_ERROR_DEINITIALIZED) &&
      RecordedThread() != nullptr) {
    WriteGap(GapKind::MissedCalls, "a library that was loaded with RTLD_DEEPBIND used CUDA", Now());
  }
}

}  // namespace

// Gives the dlopen that is to load the library.
extern "C" [[gnu::used, gnu::visibility("hidden")]] void* SeeLoad(const char* path, int flags) {
  static constinit std::atomic<void*> next_dlopen = nullptr;
  const int jobs_errno = errno;
  if (next_dlopen == nullptr) next_dlopen = LibcDlsym()(RTLD_NEXT, "dlopen");
  if (path != nullptr && (flags & (RTLD_DEEPBIND | RTLD_NOLOAD)) == RTLD_DEEPBIND) {
    NoteUncovered(Uncovered::kDeepBinding);
    static constinit std::atomic<bool> is_registered = false;
    if (RunsOnGlibc() && !is_registered.exchange(true)) std::atexit(NoteUnseenUseOfDriver);
  }
  errno = jobs_errno;
  return next_dlopen;
}

}  // namespace gpurewind::recorder::preload

// glibc reads the return address to learn whose search path applies, so this ends in a jump.
asm(R"(
  .pushsection .text
  .globl dlopen
  .type dlopen, @function
dlopen:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call SeeLoad
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlopen, . - dlopen
  .popsection
)");
