#include "recorder/stacks/unwinder.h"

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

namespace gpurewind::recorder::stacks {
namespace {

constexpr size_t kMaxFrames = 64;
constexpr std::chrono::seconds kMaxWaitForStop{2};
// As DWARF numbers the registers of x86-64.
constexpr int kStackPointer = 7;

int AddFrame(Dwfl_Frame* frame, void* data) {
  auto& addresses = *static_cast<Addresses*>(data);
  Dwarf_Addr address = 0;
  bool is_innermost = false;
  if (!dwfl_frame_pc(frame, &address, &is_innermost)) return DWARF_CB_ABORT;
  // A return address may already belong to the next function.
  addresses.push_back(is_innermost ? address : address - 1);
  return addresses.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

}  // namespace

bool Unwinder::Attach(Dwfl* dwfl, pid_t pid) {
  static constexpr Dwfl_Thread_Callbacks kCallbacks{
      .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
      .get_thread =
          [](Dwfl*, pid_t, void* self, void** for_thread) {
            *for_thread = self;
            return true;
          },
      .memory_read =
          [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* self) {
            return pread(static_cast<Unwinder*>(self)->memory_, word, sizeof *word,
                         static_cast<off_t>(address)) == sizeof *word;
          },
      .set_initial_registers =
          [](Dwfl_Thread* thread, void* self) {
            const auto& unwinder = *static_cast<Unwinder*>(self);
            dwfl_thread_state_register_pc(thread, unwinder.program_counter_);
            return dwfl_thread_state_registers(thread, unwinder.first_register_,
                                               unwinder.registers_.size(),
                                               unwinder.registers_.data());
          }};
  dwfl_ = dwfl;
  return dwfl_attach_state(dwfl, nullptr, pid, &kCallbacks, this);
}

Addresses Unwinder::Unwind(pid_t thread) {
  Addresses addresses;
  dwfl_getthread_frames(dwfl_, thread, AddFrame, &addresses);
  return addresses;
}

Addresses Unwinder::FromCall(pid_t thread, const BlockedCall& call) {
  first_register_ = kStackPointer;
  registers_ = {call.stack_pointer};
  program_counter_ = call.program_counter;
  return Unwind(thread);
}

// eu-stack attaches with SIGSTOP, which stays pending if it is killed while a thread is in
// uninterruptible I/O, and then stops the job. PTRACE_SEIZE leaves nothing behind.
std::optional<Addresses> Unwinder::ByStopping(pid_t thread) {
  if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) return std::nullopt;
  ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
  const auto deadline = std::chrono::steady_clock::now() + kMaxWaitForStop;
  int status = 0;
  pid_t changed = 0;
  while ((changed = waitpid(thread, &status, __WALL | WNOHANG)) == 0) {
    errno = ETIMEDOUT;
    if (std::chrono::steady_clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  Addresses addresses;
  if (changed < 0 || !WIFSTOPPED(status)) return addresses;
  if (user_regs_struct all{}; ptrace(PTRACE_GETREGS, thread, nullptr, &all) == 0) {
    first_register_ = 0;
    registers_ = {all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp,
                  all.r8,  all.r9,  all.r10, all.r11, all.r12, all.r13, all.r14, all.r15};
    program_counter_ = all.rip;
    addresses = Unwind(thread);
  }
  // If a signal got there before our interrupt, it is the job's, and must still arrive.
  const bool is_our_stop = status >> 16 != 0;
  ptrace(PTRACE_DETACH, thread, nullptr, static_cast<long>(is_our_stop ? 0 : WSTOPSIG(status)));
  return addresses;
}

}  // namespace gpurewind::recorder::stacks
