// Finds work that was given memory which the program had freed, or freed without waiting for it.
// Neither needs a device, and on a device neither need fault: a cache keeps such memory mapped.
#pragma once

#include <tuple>

#include "replay/gpu/exact/address_history.h"
#include "replay/gpu/finding.h"

namespace gpurewind::replay::gpu {

class LifetimeCheck {
 public:
  LifetimeCheck(const Names& names, const ProcessPlan& plan);

  // These three come in recorded order. `what` says how the work holds the pointer, as in
  // "argument 2"; it is asked only for a finding.
  void Used(Index work, Index index, const Block& block, const std::function<std::string()>& what);
  void Freed(Index index, const Block& block);
  void Reused(Index old_block, Index new_block);

  // One for each pair of call sites.
  std::vector<Finding> Findings() const;

 private:
  // Work that nothing ordered before the free of a block that it uses.
  struct Overtaken {
    Index work;
    Block block;
  };

  bool Precedes(Index earlier, Index later) const;
  bool IsOrderedBefore(Index work, Index free) const;
  std::string Describe(const Block& block) const;
  void Report(Index work, const Block& block, const std::function<std::string()>& text);

  const Names& names_;
  const Process& process_;
  const StreamOrder& order_;
  std::vector<Time> awaited_at_;  // by work: when the host first knew that it had finished
  // By block.
  std::unordered_map<Index, std::vector<Index>> last_uses_;  // one for each stream
  std::unordered_map<Index, std::vector<Overtaken>> left_behind_;
  std::unordered_map<Index, std::vector<Overtaken>> inherited_;

  std::map<std::tuple<StringId, StackId, StackId>, size_t> known_;
  std::vector<std::pair<Finding, int64_t>> found_;  // with how often
};

}  // namespace gpurewind::replay::gpu
