#pragma once

#include <span>
#include <vector>

#include "replay/trace/trace.h"

namespace gpurewind {

// What takes one place in a queue: an operation, or all the nodes of one graph launch.
struct Work {
  // For work with no recorded launch, the latest moment at which it can have been issued.
  Time issued = 0;
  Time start = 0;
  Time end = 0;
  Index first_operation = 0;
  Index operation_count = 1;
  Index call = kNoIndex;
  Index stream = 0;
  bool estimated = false;
};

// A short list of works for each of many things, in one array.
class WorkLists {
 public:
  void Append(std::span<const Index> works) {
    items_.insert(items_.end(), works.begin(), works.end());
    ends_.push_back(items_.size());
  }
  std::span<const Index> operator[](size_t list) const {
    return std::span(items_).first(ends_[list + 1]).subspan(ends_[list]);
  }
  size_t size() const { return ends_.size() - 1; }

 private:
  std::vector<Index> items_;
  std::vector<size_t> ends_{0};
};

// Who waits for whom in one process, by CUDA's rules for streams and events. Where a trace does not
// name the stream or event of a wait, it is inferred from the measured times.
struct StreamOrder {
  std::vector<Work> works;  // in issue order
  // By work: the earlier works that must finish before it starts.
  WorkLists before;
  // By call: what must finish before it returns, its own work aside.
  WorkLists awaited;
  // By memory event: what must finish for its stream to be idle.
  WorkLists queued;
  // By memory event, for a free: the same for the other streams that used the block.
  WorkLists queued_elsewhere;
};

StreamOrder FindStreamOrder(const Process& process);

std::vector<Index> WorkOfEachOperation(const StreamOrder& order);

bool IssuesWork(const Call& call);

}  // namespace gpurewind
