#include "recorder/preload/capture/store.h"

#include <sys/syscall.h>

#include <cerrno>
#include <mutex>

namespace gpurewind::recorder::preload::capture {
namespace {

constexpr Time kMaxWait = 10'000'000'000;
constexpr timespec kPause = {0, 200'000};

enum class State { kUnopened, kRunning, kEnded };

struct Store {
  std::atomic<State> state = State::kUnopened;
  std::atomic<uint64_t> ids = 0;
  Mutex mutex;  // for all below
  schema::LogHeader* log = nullptr;
  int64_t bytes = 0;
  bool is_abandoned = false;
};

PER_PROCESS Store store;
PER_PROCESS SharedIndex<bool> stored_data;

void Open() {
  const std::lock_guard lock(store.mutex);
  if (store.state != State::kUnopened) return;
  char limit[24];
  std::snprintf(limit, sizeof limit, "%ld", GetSettings().capture_limit);
  WriteFact(stored::kLimitFact, limit);
  const int jobs_errno = errno;
  store.log = NewBulkLog();
  errno = jobs_errno;
  if (store.log == nullptr) return End("there was no room in shared memory");
  store.state = State::kRunning;
}

// With the mutex held.
bool Fits(size_t bytes) {
  if (bytes <= static_cast<uint64_t>(GetSettings().capture_limit - store.bytes)) return true;
  End("the capture reached --max-capture");
  return false;
}

}  // namespace

bool IsRunning() {
  if (store.state == State::kUnopened) Open();
  return store.state == State::kRunning;
}

void End(std::string_view reason) {
  if (store.state.exchange(State::kEnded) != State::kEnded) {
    WriteGap(GapKind::NotCaptured, reason, Now());
  }
}

// Also after the end, for copies that were captured before it and that a stream passes only now.
bool AttachBytes(const char* name, Time time, std::string_view record, std::string_view first,
                 std::string_view second) {
  const schema::Attachment attachment(time, syscall(SYS_gettid), StaticText(name));
  const size_t size =
      schema::FramedSize(sizeof attachment + record.size() + first.size() + second.size());
  const std::lock_guard lock(store.mutex);
  if (store.log == nullptr || store.is_abandoned || !Fits(size)) return false;
  if (size > store.log->capacity) {
    End("a record was larger than the room in shared memory");
    return false;
  }
  const Time deadline = Now() + kMaxWait;
  while (!schema::AppendToLog(*store.log, attachment, {record, first, second})) {
    if (Now() > deadline) {
      store.is_abandoned = true;
      End("nothing could be written to disk for 10 s");
      return false;
    }
    clock_nanosleep(CLOCK_MONOTONIC, 0, &kPause, nullptr);
  }
  store.bytes += static_cast<int64_t>(size);
  return true;
}

uint64_t StoreData(std::string_view bytes) {
  const uint64_t checksum = HashBytes(bytes);
  if (stored_data.Find(checksum)) return checksum;
  size_t piece = 0;
  {
    const std::lock_guard lock(store.mutex);
    if (store.log == nullptr || !Fits(bytes.size())) return 0;
    piece = store.log->capacity / 8;
  }
  for (size_t offset = 0; offset < bytes.size(); offset += piece) {
    const std::string_view part(bytes.begin() + offset, std::min(piece, bytes.size() - offset));
    if (!Attach(Now(), stored::Data(checksum, bytes.size(), offset), part)) return 0;
  }
  stored_data.Set(checksum, true);
  return checksum;
}

uint64_t NextId() { return ++store.ids; }

}  // namespace gpurewind::recorder::preload::capture
