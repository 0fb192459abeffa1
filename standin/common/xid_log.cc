#include "standin/common/xid_log.h"

#include <algorithm>
#include <atomic>

#include "standin/common/entry.h"
#include "standin/common/machine.h"

namespace gpurewind::standin {

struct XidLog::Shared {
  static constexpr uint64_t kEntries = 120;

  struct Entry {
    std::atomic<uint64_t> number;  // plus one, and written last
    uint64_t machine;
    Event event;
  };

  std::atomic<uint64_t> count;
  Entry entries[kEntries];
};

XidLog::XidLog() : shared_(static_cast<Shared*>(MapUsersFile("xids", sizeof(Shared)).memory)) {}

void XidLog::Add(const Event& event) {
  if (shared_ == nullptr) return;
  const uint64_t number = shared_->count++;
  Shared::Entry& entry = shared_->entries[number % Shared::kEntries];
  entry.machine = The<Settings>().machine;
  entry.event = event;
  entry.number = number + 1;
}

uint64_t XidLog::end() const { return shared_ != nullptr ? shared_->count.load() : 0; }

std::optional<XidLog::Event> XidLog::Next(uint64_t& position) const {
  while (position < end()) {
    const Shared::Entry& entry = shared_->entries[position % Shared::kEntries];
    const uint64_t number = entry.number;
    if (number <= position && position + 1 == end()) break;
    if (number == ++position && entry.machine == The<Settings>().machine) return entry.event;
  }
  return std::nullopt;
}

}  // namespace gpurewind::standin
