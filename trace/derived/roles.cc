#include "trace/derived/roles.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/lists/model_facts.h"
#include "schema/scopes/code_traits.h"
#include "schema/scopes/phases.h"

namespace gpurewind::inline trace {
namespace {

// A model that was built without weights has only buffers until a file's tensors become its own.
constexpr int64_t kLoadedOverBuilt = 10;

bool IsPass(Phase phase) { return phase >= Phase::Forward && phase <= Phase::Evaluation; }

// An optimizer's state starts as zeros or as a copy. Its temporaries are results of arithmetic.
bool MakesState(std::string_view op) {
  return op.starts_with("aten::zeros") || op.starts_with("aten::full") ||
         op.starts_with("aten::empty") || op == "aten::clone" || op == "aten::new_zeros";
}

class RoleFinder {
 public:
  RoleFinder(const BlockHistory& history, const Names& names)
      : history_(history),
        names_(names),
        blocks_(history.blocks()),
        roles_(blocks_.size(), kOther) {
    for (const Range& range : history.process().ranges) {
      if (IsPass(schema::PhaseOf(range.kind))) ranges_[range.kind].push_back(&range);
    }
    while (held_ < blocks_.size() && Has(Event(held_).flags, MemoryFlag::HeldAtStart)) ++held_;
  }

  std::vector<MemoryRole> Find() && {
    FindWeightSizes();
    for (size_t first = held_; first < blocks_.size();) {
      const size_t end = EndOfPass(first);
      JudgePass(first, end);
      first = end;
    }
    JudgeHeldAtStart();
    JudgeUnshardedGradients();
    JudgeLoaded();
    JudgeUnexplainedSetup();
    JudgeUnexplainedHeld();
    return std::move(roles_);
  }

 private:
  using enum MemoryRole;

  // The row by which a pass was over. `is_whole` unless it failed, or its end is not known.
  struct Ending {
    Index row;
    bool is_whole;
  };

  const MemoryEvent& Event(size_t block) const { return history_.event(blocks_[block].allocated); }
  const Scope& ScopeOf(size_t block) const { return names_.scope(Event(block).stack); }
  int64_t Size(size_t block) const { return RequestOf(Event(block)); }
  bool IsLiveAt(size_t block, Index row) const { return blocks_[block].freed >= row; }
  Index RowOf(size_t block) const {
    return block < blocks_.size() ? blocks_[block].allocated : kNoIndex;
  }

  // The latest that had begun by then, or null.
  const Range* RangeBefore(Phase phase, Time time) const {
    const auto ranges = ranges_.find(schema::RangeKindOf(phase));
    if (ranges == ranges_.end()) return nullptr;
    const auto after = std::ranges::upper_bound(ranges->second, time, {}, &Range::start);
    return after != ranges->second.begin() ? after[-1] : nullptr;
  }

  // Another tool's file may begin with blocks of which it says nothing, and which stay to its end.
  bool IsUnexplainedHeld(size_t block) const {
    return block < held_ && Event(block).stack == 0 && IsLiveAt(block, RowOf(blocks_.size() - 1));
  }

  void FindWeightSizes() {
    for (size_t block = 0; block < blocks_.size(); ++block) {
      const Scope& scope = ScopeOf(block);
      is_sharded_ |=
          Has(scope.techniques, Technique::Fsdp) || Has(scope.techniques, Technique::Fsdp2);
      if (scope.purpose == Purpose::Parameters) parameter_sizes_.insert(Size(block));
      // A profile gives all that it found at its start as one sum, with no address.
      if (scope.phase == Phase::Setup ||
          (IsUnexplainedHeld(block) && blocks_[block].address != 0)) {
        setup_sizes_.insert(Size(block));
      }
    }
  }

  bool HasSizeOfWeight(size_t block) const {
    const auto& sizes = parameter_sizes_.empty() ? setup_sizes_ : parameter_sizes_;
    return sizes.empty() || sizes.contains(Size(block));
  }

  // What another thread allocates meanwhile, such as a batch, does not end a pass.
  size_t EndOfPass(size_t first) const {
    const Phase phase = ScopeOf(first).phase;
    size_t end = first + 1;
    for (size_t next = end; next < blocks_.size(); ++next) {
      const Phase other = ScopeOf(next).phase;
      if (!IsPass(other) && IsPass(phase)) continue;
      if (IsPass(other) && other != phase) break;
      if (phase == Phase::Forward &&
          RangeBefore(phase, Event(next).time) != RangeBefore(phase, Event(first).time)) {
        break;
      }
      end = next + 1;
    }
    return end;
  }

  Ending EndingOf(Phase phase, size_t end) const {
    const Index last_row = RowOf(end - 1);
    const Time last_time = Event(end - 1).time;
    const Range* range = RangeBefore(phase, last_time);
    // State outlasts the next pass's first request. So do gradients, if that is the optimizer's.
    if (range == nullptr && end < blocks_.size() &&
        (phase == Phase::Optimizer || ScopeOf(end).phase == Phase::Optimizer)) {
      return {RowOf(end), true};
    }
    if (range == nullptr || range->end < last_time || range->end == kNever)
      return {last_row, false};
    const std::vector<MemoryEvent>& rows = history_.process().memory;
    const auto after = std::ranges::upper_bound(rows.begin() + last_row, rows.end(), range->end, {},
                                                &MemoryEvent::time);
    const bool failed = std::any_of(rows.begin() + last_row, after, [&](const MemoryEvent& event) {
      return event.action == MemoryAction::OutOfMemory && event.layer == rows[last_row].layer;
    });
    return failed ? Ending{last_row, false}
                  : Ending{static_cast<Index>(after - rows.begin()), true};
  }

  std::optional<MemoryRole> ByPurpose(size_t block) const {
    switch (ScopeOf(block).purpose) {
      case Purpose::Parameters:
        return kParameters;
      case Purpose::Gradients:
        return kGradients;
      case Purpose::OptimizerState:
        return kOptimizer;
      case Purpose::Recomputation:
        return kActivations;
      case Purpose::Unknown:
        return std::nullopt;
      default:
        return kOther;
    }
  }

  bool IsMadeOutsideModel(size_t block) const {
    const schema::OperatorKind op = schema::KindOfOperator(names_[ScopeOf(block).op]);
    return ScopeOf(block).module == 0 &&
           (op == schema::OperatorKind::kFactory || op == schema::OperatorKind::kUpload);
  }

  void JudgePass(size_t first, size_t end) {
    const Phase phase = ScopeOf(first).phase;
    const bool has_ending = phase == Phase::Backward || phase == Phase::Optimizer;
    const Ending ending = has_ending ? EndingOf(phase, end) : Ending{RowOf(end - 1), true};
    const Ending next_pass{RowOf(end) == kNoIndex ? ending.row : RowOf(end), true};
    // Nothing says where a forward pass ends if no backward one follows, as after a check of
    // shapes.
    const bool is_abandoned =
        phase == Phase::Forward && end < blocks_.size() && ScopeOf(end).phase != Phase::Backward;
    std::map<int64_t, int64_t> gradients;
    for (size_t block = first; block < end; ++block) {
      roles_[block] = Judge(block, IsPass(ScopeOf(block).phase) ? ending : next_pass);
      if (is_abandoned && roles_[block] == kActivations && IsMadeOutsideModel(block))
        roles_[block] = kOther;
      if (roles_[block] == kGradients) ++gradients[Size(block)];
    }
    for (const auto& [size, count] : gradients) {
      most_gradients_[size] = std::max(most_gradients_[size], count);
      if (ending.is_whole) gradient_sizes_.insert(size);
    }
    has_backward_ |= phase == Phase::Backward;
  }

  MemoryRole Judge(size_t block, const Ending& ending) const {
    if (const std::optional<MemoryRole> known = ByPurpose(block)) return *known;
    const Scope& scope = ScopeOf(block);
    const bool outlives = IsLiveAt(block, ending.row);
    switch (scope.phase) {
      case Phase::Forward:
        return outlives ? kActivations : kTemporary;
      case Phase::Evaluation:
        return kActivations;
      case Phase::Backward:
        return outlives && (ending.is_whole || HasSizeOfWeight(block)) ? kGradients : kTemporary;
      case Phase::Optimizer:
        return outlives && (ending.is_whole || MakesState(names_[scope.op])) ? kOptimizer
                                                                             : kTemporary;
      case Phase::Between:
        return outlives ? kOther : kTemporary;
      default:
        return kOther;
    }
  }

  // Their order is lost. The pass that a window cuts is the one of its first own block.
  void JudgeHeldAtStart() {
    const Phase cut = held_ < blocks_.size() ? ScopeOf(held_).phase : Phase::Unknown;
    const size_t end = held_ < blocks_.size() ? EndOfPass(held_) : held_;
    for (size_t block = 0; block < held_; ++block) {
      const Phase phase = ScopeOf(block).phase;
      Ending ending{0, phase != Phase::Backward};
      if (phase == Phase::Optimizer && end < blocks_.size()) {
        ending.row = RowOf(end);
      } else if (phase == cut && phase == Phase::Backward) {
        ending = EndingOf(phase, end);
      }
      roles_[block] = Judge(block, ending);
    }
  }

  // Where a layer is gathered into one block, only the shards tell its weights' sizes.
  bool HasSizeOfUnshardedWeight(size_t block) const {
    return parameter_sizes_.contains(Size(block)) ||
           std::ranges::any_of(history_.process().communicators, [&](const Communicator& group) {
             return group.size > 0 && parameter_sizes_.contains(Size(block) / group.size);
           });
  }

  // A layer's whole gradients live only until they are reduced to shards.
  void JudgeUnshardedGradients() {
    Index next_reduction = kNoIndex;
    for (size_t block = blocks_.size(); is_sharded_ && block-- > held_;) {
      const Scope& scope = ScopeOf(block);
      if (scope.purpose == Purpose::Gradients) next_reduction = RowOf(block);
      if (scope.phase == Phase::Backward && roles_[block] == kTemporary &&
          next_reduction != kNoIndex && IsLiveAt(block, next_reduction) &&
          HasSizeOfUnshardedWeight(block)) {
        roles_[block] = kGradients;
      }
    }
  }

  // Weights may also be plain tensors.
  void JudgeUnexplainedSetup() {
    size_t first_pass = held_;
    while (first_pass < blocks_.size() && !IsPass(ScopeOf(first_pass).phase)) ++first_pass;
    std::vector<size_t> unexplained;
    bool has_weights = false;
    for (size_t block = 0; block < first_pass && first_pass < blocks_.size(); ++block) {
      if (!IsLiveAt(block, RowOf(first_pass))) continue;
      const Scope& scope = ScopeOf(block);
      has_weights |= roles_[block] == kParameters || IsUnexplainedHeld(block);
      if (scope.phase == Phase::Setup && roles_[block] == kOther &&
          scope.purpose != Purpose::Workspace) {
        unexplained.push_back(block);
      }
    }
    for (const size_t block : unexplained) {
      const bool is_trained =
          gradient_sizes_.contains(Size(block)) && !parameter_sizes_.contains(Size(block));
      const bool has_frames = names_.Unscoped(Event(block).stack) != 0;
      if (is_trained || (!has_weights && (gradient_sizes_.empty() || !has_frames)))
        roles_[block] = kParameters;
    }
  }

  // Tensors that are loaded onto the device may become a model's own, or an optimizer's, uncopied.
  void JudgeLoaded() {
    struct Tally {
      std::map<int64_t, std::vector<size_t>> by_size;
      int64_t bytes = 0;
      int64_t blocks = 0;
    };
    std::map<MemoryRole, Tally> kept;
    for (size_t block = 0; block < blocks_.size(); ++block) {
      const bool is_loaded = ScopeOf(block).purpose == Purpose::Loading;
      if (!IsLiveAt(block, RowOf(blocks_.size() - 1)) || (roles_[block] == kOther && !is_loaded))
        continue;
      Tally& tally = kept[roles_[block]];
      tally.by_size[Size(block)].push_back(block);
      tally.bytes = std::min(tally.bytes + Size(block), kMaxValue);
      ++tally.blocks;
    }
    const Tally& loaded = kept[kOther];
    Tally& built = kept[kParameters];
    const bool are_weights =
        loaded.blocks > built.blocks && built.bytes < loaded.bytes / kLoadedOverBuilt;
    const std::string_view optimizer = FactOf(history_.process().facts, kOptimizerFact);
    for (const auto& [size, blocks] : loaded.by_size) {
      // A file with only weights has one tensor for each. State comes after them.
      const size_t weights = built.by_size[size].size();
      const bool has_state = !optimizer.empty() && blocks.size() >= 2 * weights &&
                             !kept[kOptimizer].by_size.contains(size);
      const size_t count = are_weights ? blocks.size()
                           : has_state ? weights * (optimizer == "SGD" ? 1 : 2)
                                       : 0;
      for (const size_t block : std::span(blocks).last(count))
        roles_[block] = are_weights ? kParameters : kOptimizer;
    }
  }

  // A weight is as large as its gradient, and so is each part of its optimizer's state.
  void JudgeUnexplainedHeld() {
    for (size_t block = 0; block < held_ && parameter_sizes_.empty(); ++block) {
      if (!IsUnexplainedHeld(block)) continue;
      if (const auto left = most_gradients_.find(Size(block)); left != most_gradients_.end()) {
        roles_[block] = left->second-- > 0 ? kParameters : kOptimizer;
      } else if (!has_backward_) {
        roles_[block] = kParameters;
      }
    }
  }

  const BlockHistory& history_;
  const Names& names_;
  std::span<const BlockLife> blocks_;
  std::vector<MemoryRole> roles_;
  size_t held_ = 0;  // the first blocks, which were held at the start
  std::map<RangeKind, std::vector<const Range*>> ranges_;
  std::unordered_set<int64_t> parameter_sizes_;
  std::unordered_set<int64_t> setup_sizes_;
  std::unordered_set<int64_t> gradient_sizes_;  // of whole passes
  std::map<int64_t, int64_t> most_gradients_;   // of each size, in one pass
  bool has_backward_ = false;
  bool is_sharded_ = false;
};

std::vector<ModuleBytes> Folded(const std::map<StringId, int64_t>& by_module, const Names& names) {
  std::map<std::string, int64_t> by_part;
  for (const auto& [module, bytes] : by_module) {
    int64_t& sum = by_part[FoldedModule(names[module])];
    sum = CappedSum(sum, bytes);
  }
  std::vector<ModuleBytes> parts;
  for (const auto& [name, bytes] : by_part) {
    if (!name.empty() && bytes > 0) parts.push_back({name, bytes});
  }
  std::ranges::stable_sort(parts, std::greater(), &ModuleBytes::bytes);
  return parts;
}

}  // namespace

std::vector<MemoryRole> RolesOf(const BlockHistory& history, const Names& names) {
  const bool is_of_model = std::ranges::any_of(history.blocks(), [&](const BlockLife& block) {
    const Scope& scope = names.scope(history.event(block.allocated).stack);
    return IsPass(scope.phase) || scope.purpose != Purpose::Unknown;
  });
  return is_of_model ? RoleFinder(history, names).Find() : std::vector<MemoryRole>();
}

std::string FoldedModule(std::string_view module) {
  std::string folded;
  bool is_in_layer = false;
  for (const auto piece : std::views::split(module, '.')) {
    const std::string_view name(piece.begin(), piece.end());
    const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == name.npos;
    folded.append(folded.empty() ? "" : ".").append(is_index ? "*" : name);
    if (is_in_layer && !is_index) break;
    is_in_layer |= is_index;
  }
  return folded;
}

RoleBreakdown RolesAt(const BlockHistory& history, std::span<const MemoryRole> roles,
                      const Names& names, Index rows) {
  RoleBreakdown breakdown;
  std::map<StringId, int64_t> modules;
  std::map<StringId, int64_t> activations;
  for (const BlockLife* block : history.BlocksAt(rows)) {
    if (block->IsAwaitingAt(rows)) continue;
    const MemoryEvent& event = history.event(block->allocated);
    const auto add_to = [&](int64_t& sum) { sum = CappedSum(sum, RequestOf(event)); };
    const MemoryRole role = roles[block - history.blocks().data()];
    const Scope& scope = names.scope(event.stack);
    add_to(breakdown.bytes[static_cast<size_t>(role)]);
    if (scope.purpose != Purpose::Workspace) add_to(modules[scope.module]);
    if (role == MemoryRole::kActivations) add_to(activations[scope.module]);
  }
  breakdown.modules = Folded(modules, names);
  breakdown.activations = Folded(activations, names);
  return breakdown;
}

std::optional<RoleBreakdown> RolesAtPeak(const BlockHistory& history, const Names& names) {
  const std::vector<MemoryRole> roles = RolesOf(history, names);
  if (roles.empty()) return std::nullopt;
  return RolesAt(history, roles, names, history.peak());
}

}  // namespace gpurewind::inline trace
