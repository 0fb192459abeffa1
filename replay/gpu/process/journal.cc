#include "replay/gpu/process/journal.h"

#include <atomic>
#include <cstring>
#include <set>
#include <stdexcept>

namespace gpurewind::replay::gpu {
namespace {

// The layout: a Header, a Slot for each memory space, then Entries, each followed by its payload.
struct Header {
  uint64_t size;
  int64_t steps_reached;
  Time last_step;
  Time driver_stall;
  Time host_delay;
  Phase phase;
  bool played_every_step;
};

using Slot = std::optional<MemoryTotals>;

enum EntryKind : uint32_t {
  kCallBegan,
  kCallEnded,
  kCallReturned,
  kPaced,
  kWorkIssued,
  kWorkRan,
  kMemory,
  kDevice,
  kFinding,
  kCount,  // of the finding before it
};

struct Entry {
  uint32_t kind;
  Index index;
  int64_t first;
  int64_t second;
  uint64_t payload_bytes;
};

size_t EntriesStart(const ProcessPlan& plan) {
  return sizeof(Header) + plan.memory.spaces.size() * sizeof(Slot);
}

// Far more than any replay writes, since unused room costs only addresses.
size_t Room(const ProcessPlan& plan) {
  constexpr size_t kForEachRow = 1024;
  return EntriesStart(plan) + 64 * kMiB +
         kForEachRow * (plan.host.action_count + plan.process->memory.size());
}

Header& HeaderOf(const SharedMemory& memory) {
  return *reinterpret_cast<Header*>(memory.bytes().data());
}

template <typename T>
bool Take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

size_t RowsThatItNames(uint32_t kind, const ProcessPlan& plan) {
  if (kind <= kCallReturned) return plan.process->calls.size();
  if (kind == kPaced) return plan.process->threads.size();
  return kind <= kWorkRan ? plan.order.works.size() : SIZE_MAX;
}

}  // namespace

Journal::Journal(const ProcessPlan& plan) : memory_(Room(plan)) {
  HeaderOf(memory_) = {.size = EntriesStart(plan), .last_step = plan.host.start};
  std::uninitialized_default_construct_n(reinterpret_cast<Slot*>(&HeaderOf(memory_) + 1),
                                         plan.memory.spaces.size());
}

void Journal::Append(uint32_t kind, Index index, int64_t first, int64_t second,
                     std::string_view payload) {
  const Entry entry{kind, index, first, second, payload.size()};
  const std::lock_guard lock(appending_);
  const std::atomic_ref size(HeaderOf(memory_).size);
  const std::span<char> rest = memory_.bytes().subspan(size);
  if (rest.size() < sizeof entry + payload.size()) throw std::length_error("the journal is full");
  std::memcpy(rest.data(), &entry, sizeof entry);
  payload.copy(rest.data() + sizeof entry, payload.size());
  size += sizeof entry + payload.size();
}

void Journal::CallBegan(Index call, Time time) { Append(kCallBegan, call, time, 0); }
void Journal::CallEnded(Index call, Time time) { Append(kCallEnded, call, time, 0); }
void Journal::CallReturned(Index call, int32_t status) { Append(kCallReturned, call, status, 0); }
void Journal::WorkRan(Index work, Time start, Time end) { Append(kWorkRan, work, start, end); }
void Journal::Paced(Index thread, Time start, Time end) { Append(kPaced, thread, start, end); }

void Journal::WorkIssued(Index work, int64_t nccl_calls) {
  Append(kWorkIssued, work, nccl_calls, 0);
}

void Journal::Memory(const MemoryEvent& event) {
  Append(kMemory, 0, 0, 0, {reinterpret_cast<const char*>(&event), sizeof event});
}

void Journal::HostDelayed(Time length) { std::atomic_ref(HeaderOf(memory_).host_delay) += length; }

void Journal::Describe(const DeviceFacts& facts) {
  Append(kDevice, static_cast<uint16_t>(facts.device), facts.free_at_start, facts.pool_peak,
         facts.name);
}

void Journal::Report(const Finding& finding) {
  Append(kFinding, finding.work, finding.is_fault ? 1 : 0, std::ssize(finding.kind),
         finding.kind + finding.text);
  for (const auto& [name, count] : finding.counts) Append(kCount, 0, count, 0, name);
}

void Journal::SetProgress(Time last_step, Time driver_stall) {
  Header& header = HeaderOf(memory_);
  header.last_step = last_step;
  header.driver_stall = driver_stall;
  ++std::atomic_ref(header.steps_reached);
}

void Journal::SetTotals(Index space, const MemoryTotals& totals) {
  reinterpret_cast<Slot*>(&HeaderOf(memory_) + 1)[space] = totals;
}

void Journal::SetPlayedEveryStep() { HeaderOf(memory_).played_every_step = true; }

bool Journal::Enter(Phase phase) {
  const std::atomic_ref current(HeaderOf(memory_).phase);
  for (Phase seen = current; seen < phase && seen < Phase::kFinished;) {
    if (current.compare_exchange_weak(seen, phase)) return true;
  }
  return false;
}

Phase Journal::phase() const { return std::atomic_ref(HeaderOf(memory_).phase); }

int64_t Journal::progress() const {
  return std::atomic_ref(HeaderOf(memory_).steps_reached) + std::ssize(bytes());
}

std::string_view Journal::bytes() const {
  return {memory_.bytes().data(), std::atomic_ref(HeaderOf(memory_).size).load()};
}

Result<Summary> ReadJournal(std::string_view bytes, const ProcessPlan& plan, Sink& sink) {
  const Status damaged = Status::Error("a rank's results do not fit the trace");
  Header header{};
  if (!Take(bytes, header)) return damaged;
  Summary summary{.phase = header.phase,
                  .last_step = header.last_step,
                  .driver_stall = header.driver_stall,
                  .host_delay = header.host_delay,
                  .played_every_step = header.played_every_step};
  summary.totals.resize(plan.memory.spaces.size());
  for (Slot& slot : summary.totals) {
    if (!Take(bytes, slot)) return damaged;
  }

  std::set<Index> unfinished;
  while (!bytes.empty()) {
    Entry entry{};
    if (!Take(bytes, entry) || entry.payload_bytes > bytes.size() ||
        entry.index >= RowsThatItNames(entry.kind, plan)) {
      return damaged;
    }
    std::string_view payload = bytes.substr(0, entry.payload_bytes);
    bytes.remove_prefix(payload.size());
    switch (entry.kind) {
      case kCallBegan:
        sink.CallBegan(entry.index, entry.first);
        break;
      case kCallEnded:
        sink.CallEnded(entry.index, entry.first);
        break;
      case kCallReturned:
        sink.CallReturned(entry.index, static_cast<int32_t>(entry.first));
        break;
      case kPaced:
        sink.Paced(entry.index, entry.first, entry.second);
        break;
      case kWorkIssued:
        unfinished.insert(entry.index);
        summary.nccl_calls += entry.first;
        break;
      case kWorkRan:
        unfinished.erase(entry.index);
        sink.WorkRan(entry.index, entry.first, entry.second);
        break;
      case kMemory: {
        MemoryEvent event;
        if (!Take(payload, event)) return damaged;
        sink.Memory(event);
        break;
      }
      case kDevice: {
        const auto device = static_cast<int16_t>(entry.index);
        std::erase_if(summary.devices, [&](const DeviceFacts& d) { return d.device == device; });
        summary.devices.push_back({device, entry.first, entry.second, std::string(payload)});
        break;
      }
      case kCount:
        if (summary.findings.empty()) return damaged;
        summary.findings.back().counts[std::string(payload)] = entry.first;
        break;
      case kFinding: {
        const size_t split = std::min<size_t>(entry.second, payload.size());
        summary.findings.push_back(
            {std::string(payload.substr(0, split)), std::string(payload.substr(split)),
             entry.index < plan.order.works.size() ? entry.index : kNoIndex, entry.first != 0});
        break;
      }
      default:
        return damaged;
    }
  }
  if (!unfinished.empty()) summary.oldest_unfinished = *unfinished.begin();
  return summary;
}

}  // namespace gpurewind::replay::gpu
