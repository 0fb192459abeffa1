#include "recorder/supervisor/signal_witness.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <utility>

#include "base/units.h"
#include "recorder/supervisor/inherited_files.h"

namespace gpurewind::recorder {
namespace {

// A scheduler signals a job's processes one by one.
constexpr Time kSpread = 50 * kMillisecond;
constexpr Time kMaxWait = 2000 * kMillisecond;
// An older sighting is of some other signal, which never reached the supervisor.
constexpr Time kSightingLifetime = 5000 * kMillisecond;

// `pkill gpurewind` must miss the witness, as it misses the job.
void ChangeName() {
  constexpr char kName[] = "signal-witness";
  prctl(PR_SET_NAME, kName);
  std::ifstream file("/proc/self/cmdline");
  const size_t size = std::string(std::istreambuf_iterator<char>(file), {}).size();
  if (size >= sizeof kName) std::strncpy(program_invocation_name, kName, size);
}

}  // namespace

SignalWitness::SignalWitness(const sigset_t& signals) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return;
  const pid_t supervisor = getpid();
  pid_ = fork();
  if (pid_ == 0) Watch(signals, ends[1], supervisor);
  close(ends[1]);
  input_ = ends[0];
}

SignalWitness::~SignalWitness() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  if (input_ >= 0) close(input_);
}

void SignalWitness::Watch(const sigset_t& signals, int output, pid_t supervisor) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(0);
  ChangeName();
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
  for (const int file : InheritedFiles()) close(file);
  for (siginfo_t signal{};;) {
    if (sigwaitinfo(&signals, &signal) < 0) continue;
    const Sighting sighting{schema::Now(), signal.si_pid, signal.si_signo};
    if (write(output, &sighting, sizeof sighting) < 0 && errno != EAGAIN) _exit(0);
  }
}

bool SignalWitness::AlsoGot(const siginfo_t& signal) {
  // The kernel sends the terminal's signals to the whole group, except for a hang-up.
  if (signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP && signal.si_signo != SIGALRM &&
      signal.si_signo != SIGCONT) {
    return true;
  }
  const Time asked = schema::Now();
  const auto claim = [&](int number, pid_t sender) {
    Sighting& sighting = unclaimed_.at(number);
    const bool fits = sighting.signal != 0 && sighting.sender == sender &&
                      asked - sighting.time < kSightingLifetime;
    if (fits) sighting = {};
    return fits;
  };
  bool has_probed = false;
  for (pollfd ready{input_, POLLIN, 0}; pid_ > 0 && (ready.revents & POLLHUP) == 0;
       poll(&ready, 1, 10)) {
    for (Sighting sighting; read(input_, &sighting, sizeof sighting) == sizeof sighting;) {
      unclaimed_.at(sighting.signal) = sighting;
    }
    // Signals are taken in order of number, so once the probe is back, all before it has been told.
    const bool is_probe_back = claim(SIGRTMAX, getpid()) && has_probed;
    if (claim(signal.si_signo, signal.si_pid)) return true;
    const Time waited = schema::Now() - asked;
    if (is_probe_back || (has_probed && waited > kMaxWait)) break;
    if (waited > kSpread && !std::exchange(has_probed, true)) kill(pid_, SIGRTMAX);
  }
  return false;
}

void SignalWitness::NoteReaped(pid_t pid) {
  if (pid == pid_) pid_ = -1;
}

}  // namespace gpurewind::recorder
