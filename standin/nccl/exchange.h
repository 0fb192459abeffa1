#pragma once

// How the ranks of a communicator meet: through one shared file, and no sockets.

#include <nccl.h>

#include <atomic>
#include <string>
#include <vector>

#include "standin/common/contents.h"
#include "standin/common/machine.h"

namespace gpurewind::standin {

// One call of a collective, a send or a receive.
struct Task {
  enum Kind {
    kAllReduce,
    kReduce,
    kReduceScatter,
    kBroadcast,
    kAllGather,
    kGather,
    kScatter,
    kAllToAll,
    kSend,
    kRecv
  };

  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  int peer = 0;  // or root
  ncclRedOp_t reduction = ncclSum;
  ContentsPtr input_contents;
  ContentsPtr output_contents;

  // Of the current run; a graph may run it many times.
  uint64_t sequence = 0;
  bool posted = false;
  Nanoseconds end = kNever;

  size_t bytes() const;
};

class Exchange {
 public:
  // What each rank says on joining, and on each split.
  struct Greeting {
    int card;
    uint64_t host;
  };
  struct SplitWish {
    int colour;
    int key;
  };

  Exchange(const std::string& name, int ranks, int rank, Greeting greeting);
  Exchange(const Exchange&) = delete;
  ~Exchange();

  // These answer with nothing until every rank has spoken.
  std::vector<Greeting> Greetings();
  void PostSplit(uint64_t number, SplitWish wish);
  std::vector<SplitWish> SplitWishes(uint64_t number) const;

  // Called with the driver locked, from the start of the kernel that holds the task.
  void Begin(Task& task);
  void Advance(Task& task, Nanoseconds start);

 private:
  struct Slot;
  struct Member;

  void AdvanceCollective(Task& task, Nanoseconds start);
  void AdvanceSend(Task& task, Nanoseconds start);
  void AdvanceReceive(Task& task, Nanoseconds start);
  void Receive(const Task& task, const std::vector<const char*>& inputs) const;
  Member& MemberOf(int rank) const;
  Slot& SlotAt(size_t index) const;
  Slot& CollectiveSlot(int rank, uint64_t sequence) const;
  Slot& Mailbox(int from, int to) const;

  const int ranks_;
  const int rank_;
  const std::string path_;
  const size_t payload_limit_;
  const size_t mapping_bytes_;
  char* mapping_ = nullptr;
  uint64_t collectives_begun_ = 0;
  uint64_t collectives_done_ = 0;
  std::vector<uint64_t> sends_begun_;
  std::vector<uint64_t> receives_begun_;
};

}  // namespace gpurewind::standin
