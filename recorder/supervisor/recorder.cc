#include "recorder/supervisor/recorder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "pacing/limit_facts.h"
#include "recorder/supervisor/say.h"
#include "schema/ring_writer.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

// The job needs shared memory too: DataLoader workers and NCCL both live on it.
constexpr int64_t kShareOfFreeSpace = 4;
constexpr int64_t kLargestBudget = 1 << 30;
constexpr int64_t kSmallestBudget = 4 * schema::ProcessWriter::kSmallestFile;

constexpr milliseconds kLongestPause{20};
constexpr milliseconds kShortestPause{1};
// The pause aims to find the fullest ring no fuller than this.
constexpr double kEasyPressure = 0.1;
constexpr Time kScanEvery = 200'000'000;
// How long the job's last descendants get to finish.
constexpr Time kGrace = 2'000'000'000;

Result<int64_t> RingBudget(const fs::path& ring_parent) {
  struct statvfs space{};
  if (statvfs(ring_parent.c_str(), &space) != 0) return SystemError(ring_parent, "use");
  // A tmpfs with no size limit reports no blocks at all.
  if (space.f_blocks == 0) return kLargestBudget;
  const auto share = static_cast<int64_t>(space.f_bavail * space.f_frsize / kShareOfFreeSpace);
  if (share < kSmallestBudget) return Status::Error(ring_parent.string() + ": is almost full");
  return std::min(share, kLargestBudget);
}

}  // namespace

Result<std::unique_ptr<Recorder>> Recorder::Open(const fs::path& trace_folder,
                                                 const fs::path& ring_parent, pid_t ignored_child) {
  ASSIGN_OR_RETURN(const int64_t budget, RingBudget(ring_parent));
  ASSIGN_OR_RETURN(schema::Session session,
                   schema::Session::Begin(trace_folder, ring_parent, budget));
  const fs::path path = session.ring_folder() / kNoticeFile;
  mkfifo(path.c_str(), 0600);
  Result<File> notices = File::Open(path, O_RDWR | O_NONBLOCK);
  if (!notices.ok()) {
    std::ignore = session.End();
    return notices.status();
  }
  return std::make_unique<Recorder>(std::move(session), std::move(*notices), ignored_child);
}

Recorder::Recorder(schema::Session session, File notices, pid_t ignored_child)
    : session_(std::move(session)),
      notices_(std::move(notices)),
      tree_(session_.writer(), ignored_child) {}

void Recorder::NoteLimits(const QueueLimits& limits) {
  schema::SourceWriter& writer = session_.writer();
  for (const auto& [key, limit] : kLimitFacts) {
    if (limits.*limit == 0) continue;
    writer.Write(schema::kDefinitionRing,
                 schema::Fact(writer.Text(key), writer.Text(std::to_string(limits.*limit))));
  }
}

void Recorder::Follow(pid_t job, Time start, const std::vector<std::string>& command) {
  tree_.AddJob(job, start, command);
  try {
    thread_ = std::thread([this] { Loop(); });
  } catch (const std::system_error& error) {
    Say(fmt::format("only the end of the run will be recorded: {}", error.what()));
  }
}

void Recorder::Note(const ProcessNotice& notice) {
  const std::lock_guard lock(mutex_);
  own_notices_.push_back(notice);
}

void Recorder::Loop() {
  // Short at first, when all of a job's names arrive at once.
  for (milliseconds pause = kShortestPause;;) {
    Drain();
    const bool is_pressed = session_.rings().pressure() > kEasyPressure && !is_failing_;
    pause = is_pressed ? kShortestPause : std::min(pause + kShortestPause, kLongestPause);
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, pause, [&] { return is_finishing_; })) return;
  }
}

void Recorder::ReadNotices() {
  // Ours are taken first and told last, so that a process's end never precedes its own notice.
  std::vector<ProcessNotice> own;
  {
    const std::lock_guard lock(mutex_);
    own.swap(own_notices_);
  }
  for (ProcessNotice notice{};
       read(notices_.descriptor(), &notice, sizeof notice) == sizeof notice;) {
    tree_.Note(notice);
  }
  for (const ProcessNotice& notice : own) tree_.Note(notice);
}

void Recorder::Drain() {
  ReadNotices();
  if (schema::Now() - last_scan_ >= kScanEvery) {
    tree_.Scan();
    last_scan_ = schema::Now();
  }
  const Status status = session_.Drain();
  is_failing_ = !status.ok();
  if (is_failing_ && !std::exchange(has_failed_, true)) {
    Say(status.message() + "; the job goes on, and its oldest records may be lost");
  }
}

void Recorder::Finish() {
  {
    const std::lock_guard lock(mutex_);
    is_finishing_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();

  const Time deadline = schema::Now() + kGrace;
  for (Drain(); session_.rings().has_writers() && !is_failing_ && schema::Now() < deadline;
       Drain()) {
    std::this_thread::sleep_for(kLongestPause);
  }
  tree_.Finish();
  if (const Status status = session_.End(); !status.ok()) {
    Say(fmt::format("{}; the newest records wait in {} for the next command on this trace",
                    status.message(), ring_folder().string()));
  } else if (session_.rings().has_writers()) {
    Say("some of the job's processes still run; the next command on this trace takes in their "
        "newest records");
  }
}

}  // namespace gpurewind
