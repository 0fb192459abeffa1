#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::replay {

// Free blocks by size and then address. They lie in sorted runs, short enough that moving a run's
// tail costs less than rebalancing a tree.
class FreeSet {
 public:
  struct Key {
    int64_t size;
    uint64_t address;
    Index block;
  };

  // These give null if there is none, and last until the next change.
  const Key* AtLeast(const Key& key) const {
    if (runs_.empty()) return nullptr;
    const Run& run = runs_[RunOf(key)];
    const size_t place = PlaceIn(run, key);
    return place < run.size() ? &run[place] : nullptr;
  }
  const Key* After(const Key& key) const { return AtLeast({key.size, key.address, key.block + 1}); }
  const Key* Largest() const {
    return runs_.empty() || runs_.back().empty() ? nullptr : &runs_.back().back();
  }

  std::vector<Key> All() const {
    std::vector<Key> all;
    for (const Run& run : runs_) all.insert(all.end(), run.begin(), run.end());
    return all;
  }

  void Insert(const Key& key) {
    if (runs_.empty()) runs_.emplace_back();
    const auto run = runs_.begin() + RunOf(key);
    run->insert(run->begin() + PlaceIn(*run, key), key);
    if (run->size() < kMaxRun) return;
    Run upper(run->begin() + kMaxRun / 2, run->end());
    run->resize(kMaxRun / 2);
    runs_.insert(run + 1, std::move(upper));
  }

  // The key must be there.
  void Erase(const Key& key) {
    const auto run = runs_.begin() + RunOf(key);
    run->erase(run->begin() + PlaceIn(*run, key));
    if (run->empty() && runs_.size() > 1) runs_.erase(run);
  }

 private:
  using Run = std::vector<Key>;
  static constexpr size_t kMaxRun = 64;

  // Without branches, which a search would mispredict half the time.
  static bool Less(const Key& a, const Key& b) {
    const auto wide = [](const Key& key) {
      return static_cast<__uint128_t>(key.size) << 64 | key.address;
    };
    return wide(a) < wide(b) + (a.block < b.block ? 1 : 0);
  }

  // How many of the first `count` positions hold a smaller key.
  static size_t CountLess(size_t count, const Key& key, const auto& key_at) {
    if (count == 0) return 0;
    size_t first = 0;
    for (; count > 1; count -= count / 2) {
      first += -static_cast<size_t>(Less(key_at(first + count / 2 - 1), key)) & count / 2;
    }
    return first + (Less(key_at(first), key) ? 1 : 0);
  }

  size_t RunOf(const Key& key) const {
    return CountLess(runs_.size() - 1, key,
                     [&](size_t run) -> const Key& { return runs_[run].back(); });
  }
  static size_t PlaceIn(const Run& run, const Key& key) {
    return CountLess(run.size(), key, [&](size_t place) -> const Key& { return run[place]; });
  }

  std::vector<Run> runs_;  // only a sole one can be empty
};

}  // namespace gpurewind::replay
