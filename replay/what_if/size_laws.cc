#include "replay/what_if/size_laws.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/lists/source_files.h"

namespace gpurewind::replay {
namespace {

// Attention's scores are quadratic in a length. A higher power would mostly explain misalignment.
constexpr int kHighestPower = 2;
// A library that changes its algorithm with the size makes a few requests more, or fewer.
constexpr size_t kMaxSkipped = 16;
constexpr size_t kRequestsConfirming = 3;

struct Asked {
  size_t block;
  int64_t bytes;
};
using Requests = std::vector<Asked>;

// By what asked for them, in words that two traces share. Blocks held at the start go apart.
std::map<std::string, Requests> RequestsByCaller(const SizedRun& run) {
  const Names& names = *run.names;
  std::map<std::string, Requests> by_caller;
  std::map<std::pair<StackId, bool>, Requests*> known;
  for (size_t block = 0; block < run.history->blocks().size(); ++block) {
    const MemoryEvent& event = run.history->event(run.history->blocks()[block].allocated);
    const bool is_held = Has(event.flags, MemoryFlag::HeldAtStart);
    Requests*& requests = known[{event.stack, is_held}];
    if (requests == nullptr) {
      const std::span<const Frame> frames = names.stack(event.stack);
      const Frame line =
          frames.empty() || IsCompiledGraph(names[frames[0].file]) ? Frame() : frames[0];
      const Scope& scope = names.scope(event.stack);
      requests = &by_caller[is_held ? ""
                                    : fmt::format("{}:{} {} {}", FileNameOf(names[line.file]),
                                                  line.line, names[scope.module], names[scope.op])];
    }
    requests->push_back({block, RequestOf(event)});
  }
  return by_caller;
}

class LawFinder {
 public:
  LawFinder(int64_t smaller, int64_t larger, size_t blocks)
      : smaller_(smaller), larger_(larger), laws_(blocks) {}

  // Pairs them in order. What is left over goes by the pairs, or else by the sizes alone.
  void Align(const Requests& before, const Requests& after) {
    std::map<int64_t, int> seen;  // powers, by the larger run's bytes
    size_t i = 0;
    size_t j = 0;
    while (i < before.size() && j < after.size()) {
      if (before.size() != after.size() && !PowerOf(before[i].bytes, after[j].bytes))
        Resume(before, after, i, j);
      const SizeLaw law{PowerOf(before[i].bytes, after[j].bytes), before[i].bytes};
      if (law.power) seen.emplace(after[j].bytes, *law.power);
      laws_[after[j].block] = law;
      ++i, ++j;
    }
    std::set<int64_t> sizes;
    for (const Asked& asked : before) sizes.insert(asked.bytes);
    for (const Asked& asked : after) {
      SizeLaw& law = laws_[asked.block];
      if (law.smaller_bytes) continue;
      if (const auto known = seen.find(asked.bytes); known != seen.end()) {
        law.power = known->second;
      } else if (sizes.contains(asked.bytes)) {
        law.power = 0;
      }
    }
  }

  // For blocks that have no order.
  void Match(const Requests& before, const Requests& after) {
    std::multiset<int64_t> left;
    for (const Asked& asked : before) left.insert(asked.bytes);
    for (int power = 0; power <= kHighestPower; ++power) {
      for (const Asked& asked : after) {
        if (laws_[asked.block].power) continue;
        const auto other = left.find(
            static_cast<int64_t>(asked.bytes * Raised(smaller_, power) / Raised(larger_, power)));
        if (other == left.end() || PowerOf(*other, asked.bytes) != power) continue;
        laws_[asked.block] = {power, *other};
        left.erase(other);
      }
    }
  }

  std::vector<SizeLaw> Take() && { return std::move(laws_); }

 private:
  static __int128 Raised(int64_t size, int power) {
    return power == 0 ? 1 : power == 1 ? size : __int128{size} * size;
  }

  std::optional<int> PowerOf(int64_t before, int64_t after) const {
    for (int power = 0; power <= kHighestPower; ++power) {
      if (before * Raised(larger_, power) == after * Raised(smaller_, power)) return power;
    }
    return std::nullopt;
  }

  // Skips the fewest requests after which laws hold again. If there are none, stays.
  void Resume(const Requests& before, const Requests& after, size_t& i, size_t& j) const {
    const auto holds_from = [&](size_t one, size_t other) {
      if (one + kRequestsConfirming > before.size() || other + kRequestsConfirming > after.size())
        return false;
      for (size_t k = 0; k < kRequestsConfirming; ++k) {
        if (!PowerOf(before[one + k].bytes, after[other + k].bytes)) return false;
      }
      return true;
    };
    if (holds_from(i + 1, j + 1)) return;
    for (size_t skipped = 1; skipped <= kMaxSkipped; ++skipped) {
      if (holds_from(i + skipped, j)) return void(i += skipped);
      if (holds_from(i, j + skipped)) return void(j += skipped);
    }
  }

  int64_t smaller_;
  int64_t larger_;
  std::vector<SizeLaw> laws_;
};

}  // namespace

std::vector<SizeLaw> FindSizeLaws(const SizedRun& smaller, const SizedRun& larger) {
  std::map<std::string, Requests> before = RequestsByCaller(smaller);
  LawFinder finder(smaller.size, larger.size, larger.history->blocks().size());
  for (const auto& [caller, after] : RequestsByCaller(larger)) {
    caller.empty() ? finder.Match(before[caller], after) : finder.Align(before[caller], after);
  }
  return std::move(finder).Take();
}

}  // namespace gpurewind::replay
