#include "standin/nccl/exchange.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "standin/common/entry.h"

namespace gpurewind::standin {
namespace {

constexpr Nanoseconds kLatency = 10'000;
constexpr size_t kHeaderBytes = 128;

template <typename T>
T Combine(ncclRedOp_t reduction, T a, T b) {
  if (reduction == ncclProd) return a * b;
  if (reduction == ncclMax) return std::max(a, b);
  return reduction == ncclMin ? std::min(a, b) : a + b;
}

template <typename Element, typename Accumulator = Element>
void ReduceAs(const Task& task, const std::vector<const char*>& inputs, size_t first) {
  for (size_t i = 0; i < task.count; ++i) {
    const auto at = [&](size_t rank) {
      return static_cast<Accumulator>(reinterpret_cast<const Element*>(inputs[rank])[first + i]);
    };
    Accumulator result = at(0);
    for (size_t rank = 1; rank < inputs.size(); ++rank)
      result = Combine(task.reduction, result, at(rank));
    if (task.reduction == ncclAvg) result /= static_cast<Accumulator>(inputs.size());
    static_cast<Element*>(task.output)[i] = static_cast<Element>(result);
  }
}

// Reduces the elements from `first` on.
void Reduce(const Task& task, const std::vector<const char*>& inputs, size_t first) {
  // In the order of ncclDataType_t.
  constexpr std::array kByType = {ReduceAs<int8_t>,        ReduceAs<uint8_t>,
                                  ReduceAs<int32_t>,       ReduceAs<uint32_t>,
                                  ReduceAs<int64_t>,       ReduceAs<uint64_t>,
                                  ReduceAs<__half, float>, ReduceAs<float>,
                                  ReduceAs<double>,        ReduceAs<__nv_bfloat16, float>};
  kByType.at(task.type)(task, inputs, first);
}

size_t ComputedInput(const Task& task, size_t bytes) {
  return ComputedPrefix(task.input_contents, reinterpret_cast<CUdeviceptr>(task.input), bytes);
}

void MarkOutput(const Task& task, size_t offset, size_t bytes, size_t computed) {
  SetComputedPrefix(task.output_contents, reinterpret_cast<CUdeviceptr>(task.output) + offset,
                    bytes, computed);
  if (task.output_contents == nullptr || computed == bytes) return;
  task.output_contents->rest = task.type == ncclInt64   ? Uncomputed::kInt64
                               : task.type == ncclInt32 ? Uncomputed::kInt32
                               : task.type == ncclUint8 ? Uncomputed::kFlag
                                                        : Uncomputed::kFloat;
}

Nanoseconds TransferTime(size_t bytes) {
  return kLatency + TimeFor(bytes, kPeerBytesPerNanosecond);
}

}  // namespace

// A header, and then the payload. Its owner fills it, then stores `posted`.
struct Exchange::Slot {
  std::atomic<uint64_t> posted;
  std::atomic<uint64_t> taken;  // mailboxes only
  std::atomic<Nanoseconds> time;
  std::array<uint64_t, 5> signature;
  size_t computed;  // bytes, from the start of the payload

  char* payload() { return reinterpret_cast<char*>(this) + kHeaderBytes; }
};

struct Exchange::Member {
  std::atomic<bool> joined;
  Greeting greeting;
  struct {
    std::atomic<uint64_t> number;
    SplitWish wish;
  } splits[2];
};

size_t Task::bytes() const {
  // In the order of ncclDataType_t.
  constexpr size_t kElementBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return count * kElementBytes[type];
}

// The file is sparse, and loses its name as soon as everyone has it open.
Exchange::Exchange(const std::string& name, int ranks, int rank, Greeting greeting)
    : ranks_(ranks),
      rank_(rank),
      path_("/tmp/gpurewind-standin-nccl-" + name + "-of-" + std::to_string(ranks)),
      payload_limit_(std::min<size_t>(The<Settings>().payload_limit, 16 << 20)),
      mapping_bytes_(ranks * kHeaderBytes +
                     ranks * (ranks + 2) * RoundUp(kHeaderBytes + payload_limit_, kHeaderBytes)),
      sends_begun_(ranks),
      receives_begun_(ranks) {
  static_assert(sizeof(Slot) <= kHeaderBytes && sizeof(Member) <= kHeaderBytes);
  const int file = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  void* mapping = MAP_FAILED;
  if (ftruncate(file, static_cast<off_t>(mapping_bytes_)) == 0) {
    mapping = mmap(nullptr, mapping_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  Require(mapping != MAP_FAILED, ncclSystemError);
  mapping_ = static_cast<char*>(mapping);
  MemberOf(rank).greeting = greeting;
  MemberOf(rank).joined = true;
}

Exchange::~Exchange() { munmap(mapping_, mapping_bytes_); }

Exchange::Member& Exchange::MemberOf(int rank) const {
  return *reinterpret_cast<Member*>(mapping_ + rank * kHeaderBytes);
}

Exchange::Slot& Exchange::SlotAt(size_t index) const {
  return *reinterpret_cast<Slot*>(mapping_ + ranks_ * kHeaderBytes +
                                  index * RoundUp(kHeaderBytes + payload_limit_, kHeaderBytes));
}

// Two slots suffice: a rank posts number N + 2 only after all have posted N + 1, and so read N.
Exchange::Slot& Exchange::CollectiveSlot(int rank, uint64_t sequence) const {
  return SlotAt(2 * rank + sequence % 2);
}

Exchange::Slot& Exchange::Mailbox(int from, int to) const {
  return SlotAt((2 + from) * ranks_ + to);
}

std::vector<Exchange::Greeting> Exchange::Greetings() {
  std::vector<Greeting> greetings;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (!MemberOf(rank).joined) return {};
    greetings.push_back(MemberOf(rank).greeting);
  }
  unlink(path_.c_str());
  return greetings;
}

void Exchange::PostSplit(uint64_t number, SplitWish wish) {
  auto& split = MemberOf(rank_).splits[number % 2];
  split.wish = wish;
  split.number = number;
}

std::vector<Exchange::SplitWish> Exchange::SplitWishes(uint64_t number) const {
  std::vector<SplitWish> wishes;
  for (int rank = 0; rank < ranks_; ++rank) {
    const auto& split = MemberOf(rank).splits[number % 2];
    if (split.number != number) return {};
    wishes.push_back(split.wish);
  }
  return wishes;
}

void Exchange::Begin(Task& task) {
  task.posted = false;
  task.end = kNever;
  task.sequence = task.kind == Task::kSend   ? ++sends_begun_[task.peer]
                  : task.kind == Task::kRecv ? ++receives_begun_[task.peer]
                                             : ++collectives_begun_;
}

void Exchange::Advance(Task& task, Nanoseconds start) {
  if (task.end != kNever) return;
  if (task.kind == Task::kSend) return AdvanceSend(task, start);
  if (task.kind == Task::kRecv) return AdvanceReceive(task, start);
  AdvanceCollective(task, start);
}

// Ranks that disagree about a collective wait for ever, as they usually do with the real library.
void Exchange::AdvanceCollective(Task& task, Nanoseconds start) {
  if (task.sequence != collectives_done_ + 1) return;
  const bool sliced = task.kind == Task::kReduceScatter || task.kind == Task::kScatter ||
                      task.kind == Task::kAllToAll;
  const bool gathered = task.kind == Task::kAllGather || task.kind == Task::kGather;
  const bool from_root = task.kind == Task::kBroadcast || task.kind == Task::kScatter;
  const size_t input_bytes = task.bytes() * (sliced ? ranks_ : 1);
  const bool moves = input_bytes <= payload_limit_;

  Slot& own = CollectiveSlot(rank_, task.sequence);
  if (!std::exchange(task.posted, true)) {
    own.time = start;
    own.signature = {task.kind, task.count, task.type, static_cast<uint64_t>(task.peer),
                     task.reduction};
    const bool gives = !from_root || rank_ == task.peer;
    if (moves && gives) std::memcpy(own.payload(), task.input, input_bytes);
    own.computed = !moves ? 0 : gives ? ComputedInput(task, input_bytes) : input_bytes;
    own.posted = task.sequence;
  }
  std::vector<const char*> inputs;
  Nanoseconds last_arrival = start;
  bool is_computed = true;
  for (int rank = 0; rank < ranks_; ++rank) {
    Slot& slot = CollectiveSlot(rank, task.sequence);
    if (slot.posted != task.sequence || slot.signature != own.signature) return;
    last_arrival = std::max(last_arrival, slot.time.load());
    inputs.push_back(slot.payload());
    is_computed &= slot.computed == input_bytes;
  }
  if ((task.kind != Task::kReduce && task.kind != Task::kGather) || rank_ == task.peer) {
    if (moves) Receive(task, inputs);
    for (int rank = 0; rank < (gathered || task.kind == Task::kAllToAll ? ranks_ : 1); ++rank) {
      MarkOutput(task, rank * task.bytes(), task.bytes(),
                 gathered      ? CollectiveSlot(rank, task.sequence).computed
                 : is_computed ? task.bytes()
                               : 0);
    }
  }
  ++collectives_done_;
  // What each rank sends around a ring.
  const size_t whole = task.bytes() * (sliced || gathered ? ranks_ : 1);
  const size_t rounds = task.kind == Task::kAllReduce ? 2 : 1;
  task.end = last_arrival + TransferTime(rounds * whole / ranks_ * (ranks_ - 1));
}

void Exchange::Receive(const Task& task, const std::vector<const char*>& inputs) const {
  const size_t bytes = task.bytes();
  char* output = static_cast<char*>(task.output);
  if (task.kind <= Task::kReduceScatter) {
    return Reduce(task, inputs, task.kind == Task::kReduceScatter ? rank_ * task.count : 0);
  }
  const size_t offset =
      task.kind == Task::kScatter || task.kind == Task::kAllToAll ? rank_ * bytes : 0;
  if (task.kind == Task::kBroadcast || task.kind == Task::kScatter) {
    std::memcpy(output, inputs[task.peer] + offset, bytes);
    return;
  }
  for (int rank = 0; rank < ranks_; ++rank)
    std::memcpy(output + rank * bytes, inputs[rank] + offset, bytes);
}

void Exchange::AdvanceSend(Task& task, Nanoseconds start) {
  Slot& mailbox = Mailbox(rank_, task.peer);
  if (!task.posted && mailbox.taken + 1 == task.sequence) {
    task.posted = true;
    mailbox.time = start;
    mailbox.signature = {task.bytes()};
    if (task.bytes() <= payload_limit_) std::memcpy(mailbox.payload(), task.input, task.bytes());
    mailbox.computed = task.bytes() <= payload_limit_ ? ComputedInput(task, task.bytes()) : 0;
    mailbox.posted = task.sequence;
  }
  if (mailbox.taken >= task.sequence) task.end = mailbox.time;
}

void Exchange::AdvanceReceive(Task& task, Nanoseconds start) {
  Slot& mailbox = Mailbox(task.peer, rank_);
  if (mailbox.posted != task.sequence || mailbox.signature[0] != task.bytes()) return;
  if (task.bytes() <= payload_limit_) std::memcpy(task.output, mailbox.payload(), task.bytes());
  MarkOutput(task, 0, task.bytes(), mailbox.computed);
  task.end = std::max(start, mailbox.time.load()) + TransferTime(task.bytes());
  mailbox.time = task.end;
  mailbox.taken = task.sequence;
}

}  // namespace gpurewind::standin
