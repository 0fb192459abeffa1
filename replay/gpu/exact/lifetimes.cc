#include "replay/gpu/exact/lifetimes.h"

#include <fmt/format.h>

#include <unordered_set>

#include "trace/model/labels.h"

namespace gpurewind::replay::gpu {

LifetimeCheck::LifetimeCheck(const Names& names, const ProcessPlan& plan)
    : names_(names),
      process_(*plan.process),
      order_(plan.order),
      awaited_at_(order_.works.size(), kNever) {
  const auto note = [&](Index work, Time time) {
    awaited_at_[work] = std::min(awaited_at_[work], time);
  };
  for (Index call = 0; call < process_.calls.size(); ++call) {
    for (const Index work : order_.awaited[call]) note(work, process_.calls[call].end);
  }
  for (auto work = static_cast<Index>(order_.works.size()); work-- > 0;) {
    const Index call = order_.works[work].call;
    if (call != kNoIndex && Has(process_.calls[call].flags, CallFlag::WaitsForItself)) {
      note(work, process_.calls[call].end);
    }
    for (const Index earlier : order_.before[work]) note(earlier, awaited_at_[work]);
  }
}

bool LifetimeCheck::Precedes(Index earlier, Index later) const {
  if (awaited_at_[earlier] <= order_.works[later].issued) return true;
  std::vector<Index> pending = {later};
  std::unordered_set<Index> seen;
  while (!pending.empty()) {
    const Index work = pending.back();
    pending.pop_back();
    if (work < earlier) continue;
    if (order_.works[work].stream == order_.works[earlier].stream) return true;
    if (!seen.insert(work).second) continue;
    pending.insert(pending.end(), order_.before[work].begin(), order_.before[work].end());
  }
  return false;
}

bool LifetimeCheck::IsOrderedBefore(Index work, Index free) const {
  const auto issues_after = [&](Index queued) { return Precedes(work, queued); };
  return awaited_at_[work] <= process_.memory[free].time ||
         std::ranges::any_of(order_.queued[free], issues_after) ||
         std::ranges::any_of(order_.queued_elsewhere[free], issues_after);
}

std::string LifetimeCheck::Describe(const Block& block) const {
  std::string text = FormatBytes(static_cast<int64_t>(block.bytes));
  for (const auto& [verb, row] :
       {std::pair("allocated", block.allocation), {"freed", block.free}}) {
    const std::string site = CallSite(names_, process_.memory[row].stack);
    if (!site.empty()) text += fmt::format(", {} at {}", verb, site);
  }
  return text;
}

void LifetimeCheck::Report(Index work, const Block& block,
                           const std::function<std::string()>& text) {
  const QueueEntry& culprit = order_.works[work];
  const auto [known, is_new] =
      known_.try_emplace({process_.operations[culprit.first_operation].name,
                          process_.calls[culprit.call].stack, process_.memory[block.free].stack},
                         found_.size());
  if (is_new)
    found_.emplace_back(
        Finding{"use-after-free", fmt::format("use after free in {}: {}", kWorkMark, text()), work},
        0);
  ++found_[known->second].second;
}

void LifetimeCheck::Used(Index work, Index index, const Block& block,
                         const std::function<std::string()>& what) {
  if (block.free != kNoIndex) {
    return Report(work, block, [&] {
      return fmt::format("{} points into memory that was already freed: {}", what(),
                         Describe(block));
    });
  }
  if (const auto inherited = inherited_.extract(index)) {
    for (const Overtaken& earlier : inherited.mapped()) {
      if (Precedes(earlier.work, work)) continue;
      Report(earlier.work, earlier.block, [&] {
        return fmt::format(
            "its memory was freed and used again on another stream, which did not wait for it "
            "(record_stream would make it wait): {}",
            Describe(earlier.block));
      });
    }
  }
  std::vector<Index>& uses = last_uses_[index];
  std::erase_if(uses,
                [&](Index use) { return order_.works[use].stream == order_.works[work].stream; });
  uses.push_back(work);
}

void LifetimeCheck::Freed(Index index, const Block& block) {
  const auto uses = last_uses_.extract(index);
  const MemoryEvent& free = process_.memory[block.free];
  // Any other free waits for the device.
  const bool is_cached =
      free.layer == MemoryLayer::Framework && block.kind == Block::Kind::kModelled;
  if (!uses || (free.layer != MemoryLayer::Pool && !is_cached)) return;
  for (const Index work : uses.mapped()) {
    if (IsOrderedBefore(work, block.free)) continue;
    // A framework's program may still make the next user wait. CUDA's pools allow no such thing.
    if (is_cached) {
      left_behind_[index].push_back({work, block});
      continue;
    }
    Report(work, block, [&] {
      return "its memory was freed on another stream, which did not wait for it: " +
             Describe(block);
    });
  }
}

void LifetimeCheck::Reused(Index old_block, Index new_block) {
  const auto left = left_behind_.find(old_block);
  if (left == left_behind_.end()) return;
  std::ranges::copy(left->second, std::back_inserter(inherited_[new_block]));
}

std::vector<Finding> LifetimeCheck::Findings() const {
  std::vector<Finding> findings;
  for (const auto& [finding, count] : found_) {
    findings.push_back(finding);
    if (count > 1) findings.back().text += fmt::format(" ({} times)", FormatCount(count));
  }
  return findings;
}

}  // namespace gpurewind::replay::gpu
