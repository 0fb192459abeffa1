// The rings and the supervisor under 64 threads, thread churn and fork storms.
//   storm together TRACE RINGS           writers and drain in one process
//   storm record TRACE RINGS COMMAND...  the supervisor
//   storm job                            a job for it
//   storm check TRACE CALLS              whether every call is whole, and there or counted as lost
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "recorder/preload/notices.h"
#include "recorder/preload/process_facts.h"
#include "recorder/preload/recording.h"
#include "recorder/supervisor/record.h"
#include "schema/records.h"
#include "schema/rings/session.h"

namespace gpurewind {

// The rest of the preload library hooks dlsym, which a sanitizer needs before it can run.
namespace recorder::preload {
uint32_t CommandText() { return Text("storm job"); }
void WriteEnvironmentFacts() {}
void SendNotice(const recorder::ProcessNotice& /*notice*/) {}
void CountAwaitingBytes(const schema::MemoryChange& /*change*/) {}
}  // namespace recorder::preload

namespace {

constexpr int kThreads = 64;
constexpr int kRounds = 8;
constexpr int kCallsOfThread = 100;
constexpr int kChildren = 200;
constexpr int kCallsOfChild = 10;

bool shares_mappings = false;

// All its words follow from its time, so that a mix of two records shows.
schema::CallEntry EntryAt(Time time, uint32_t name) {
  const auto low = static_cast<uint32_t>(time);
  return {time, ~static_cast<uint64_t>(time), time / 3, name, low, ~low, low / 7,
          0,    schema::CallKind::Kernel,     0};
}

void Call(int times) {
  for (int call = 0; call < times; ++call) {
    recorder::preload::Thread* thread = recorder::preload::RecordedThread();
    if (thread == nullptr) std::abort();
    const Time now = schema::Now();
    thread->Write(EntryAt(now, recorder::preload::Text("name " + std::to_string(now % 1000))));
    if (thread->ring.has_ring()) thread->ring.Count(now, now, 1, call % 30, 0, [] { return 0; });
  }
}

void Fork() {
  for (int child = 1; child <= kChildren; ++child) {
    if (fork() == 0) {
      Call(kCallsOfChild);
      if (child % 2 == 0) raise(SIGKILL);
      _exit(0);
    }
    if (child % 10 != 0) continue;
    kill(getppid(), SIGWINCH);
    while (wait(nullptr) > 0) continue;
  }
}

void ChurnThreads() {
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) thread = std::jthread(Call, kCallsOfThread);
  }
}

int Fail(const Status& status) {
  std::fprintf(stderr, "storm: %s\n", status.message().c_str());
  return 1;
}

int Together(const char* trace, const char* rings) {
  shares_mappings = true;
  if (const Status made = schema::CreateTraceFolder(trace, false); !made.ok()) return Fail(made);
  Result<schema::Session> session = schema::Session::Begin(trace, rings, 4 << 20);
  if (!session.ok()) return Fail(session.status());
  setenv(schema::kRingFolderVariable, session->ring_folder().c_str(), 1);
  {
    const std::jthread drain([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) std::ignore = session->Drain();
    });
    ChurnThreads();
  }
  std::printf("%d\n", kRounds * kThreads * kCallsOfThread);
  const Status ended = session->End();
  return ended.ok() ? 0 : Fail(ended);
}

int Job() {
  Call(1);
  {
    const std::jthread forks(Fork);
    ChurnThreads();
  }
  std::printf("%d\n", 1 + kRounds * kThreads * kCallsOfThread + kChildren * kCallsOfChild);
  return 0;
}

int Check(const char* trace, int64_t expected) {
  std::ignore = schema::TakeInAbandonedRings(trace);
  std::map<std::pair<schema::Source, uint32_t>, uint64_t> next_sequence;
  int64_t whole = 0;
  int64_t torn = 0;
  int64_t overwritten = 0;
  int64_t unplaced = 0;
  const auto visit = [&](const schema::Chunk& chunk) {
    for (const schema::Slice& slice : chunk.slices) {
      slice.ForEach([&](const schema::RecordView& record) {
        if (const auto loss = record.As<schema::UnplacedLoss>()) unplaced = loss->records();
        uint64_t& next = next_sequence[{chunk.source, slice.ring}];
        if (record.sequence >= schema::kUnnumberedSequence || record.sequence < next) return;
        overwritten += static_cast<int64_t>(record.sequence - next);
        next = record.sequence + 1;
        const auto entry = record.As<schema::CallEntry>();
        if (!entry) return;
        const schema::CallEntry right = EntryAt(entry->time(), entry->name());
        ++(entry->object() == right.object() && entry->bytes() == right.bytes() &&
                   entry->stack() == right.stack() && entry->stream() == right.stream()
               ? whole
               : torn);
      });
    }
  };
  const auto files = schema::ListFiles(trace, schema::kChunksSuffix);
  for (const std::filesystem::path& path : *files) {
    if (!schema::DecodeChunks((*MappedFile::Open(path)).bytes(), visit)->empty()) ++torn;
  }
  std::printf("%ld calls made, %ld stored, %ld torn; %ld records counted as lost\n", expected,
              whole, torn, overwritten + unplaced);
  return torn == 0 && whole > 0 && whole <= expected && whole + overwritten + unplaced >= expected
             ? 0
             : 1;
}

}  // namespace
}  // namespace gpurewind

// ThreadSanitizer knows memory by its address, so writer and drain must get the same one.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names.
extern "C" void* __real_mmap(void*, size_t, int, int, int, off_t);
extern "C" int __real_munmap(void*, size_t);

extern "C" void* __wrap_mmap(void* at, size_t size, int access, int flags, int file, off_t offset) {
  struct stat status{};
  if (!gpurewind::shares_mappings || fstat(file, &status) != 0) {
    return __real_mmap(at, size, access, flags, file, offset);
  }
  static std::mutex mutex;
  static std::map<std::pair<ino_t, size_t>, void*> mappings;
  const std::lock_guard lock(mutex);
  void*& memory = mappings[{status.st_ino, size}];
  if (memory == nullptr) memory = __real_mmap(at, size, access, flags, file, offset);
  return memory;
}

extern "C" int __wrap_munmap(void* memory, size_t size) {
  return gpurewind::shares_mappings ? 0 : __real_munmap(memory, size);
}
// NOLINTEND(bugprone-reserved-identifier)

// NOLINTNEXTLINE(bugprone-exception-escape): a crash fails the test, as it should.
int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "together" && argc == 4) return gpurewind::Together(argv[2], argv[3]);
  if (mode == "job") return gpurewind::Job();
  if (mode == "check" && argc == 4) return gpurewind::Check(argv[2], std::stol(argv[3]));
  if (mode != "record" || argc < 5) return 2;
  gpurewind::recorder::RecordOptions options{.output = argv[2], .command = {argv + 4, argv + argc}};
  options.ring_parent = argv[3];
  return gpurewind::Fail(gpurewind::recorder::RecordAndExit(options));
}
