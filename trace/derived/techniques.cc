#include "trace/derived/techniques.h"

#include <algorithm>
#include <set>

#include "base/lists/model_facts.h"
#include "base/text.h"

namespace gpurewind::inline trace {
namespace {

// Even under autocast, an optimizer's and a norm's kernels are of full precision.
constexpr int64_t kKernelsForEachHalf = 5;

// A model may be cast as a whole, and other tools do not record autocast.
std::string PrecisionOfKernels(const Process& process, const Names& names) {
  std::vector<int64_t> launches(names.string_count());
  int64_t all = 0;
  for (const Operation& operation : process.operations) {
    if (operation.kind != OperationKind::Kernel) continue;
    ++launches[operation.name];
    ++all;
  }
  int64_t brain = 0;
  int64_t half = 0;
  for (StringId name = 0; name < launches.size(); ++name) {
    if (launches[name] == 0) continue;
    if (ContainsAny(names[name], {"BFloat16", "bfloat16", "bf16"})) {
      brain += launches[name];
    } else if (ContainsAny(names[name], {"c10::Half", "3c104Half", "__half", "fp16", "_f16"})) {
      half += launches[name];
    }
  }
  if (all == 0 || std::max(brain, half) * kKernelsForEachHalf < all) return "";
  return brain >= half ? "bfloat16" : "float16";
}

void ReadScopes(const Process& process, const Names& names, Techniques& found) {
  std::vector<bool> is_used(names.stack_count());
  for (const MemoryEvent& event : process.memory) is_used[event.stack] = true;
  for (const Call& call : process.calls) is_used[call.stack] = true;
  uint8_t all = 0;
  std::set<StringId> gathered;
  for (StackId stack = 0; stack < is_used.size(); ++stack) {
    if (!is_used[stack]) continue;
    const Scope& scope = names.scope(stack);
    all |= scope.techniques;
    if (scope.purpose == Purpose::Parameters && scope.module != 0 &&
        scope.phase == Phase::Forward) {
      gathered.insert(scope.module);
    }
    if (scope.phase != Phase::Optimizer) continue;
    if (names[scope.op].starts_with("aten::_fused_")) found.optimizer_kernels = "fused";
    if (names[scope.op].starts_with("aten::_foreach_add") && found.optimizer_kernels.empty()) {
      found.optimizer_kernels = "foreach";
    }
  }
  found.has_checkpointing = Has(all, Technique::Checkpointing);
  found.is_compiled = Has(all, Technique::Compilation);
  found.has_ddp = Has(all, Technique::Ddp);
  if (Has(all, Technique::Fsdp)) found.sharding = "FSDP";
  if (Has(all, Technique::Fsdp2)) found.sharding = "FSDP2";
  if (found.is_sharded() && !gathered.empty()) found.sharded_units = gathered.size();
}

void ReadRanges(const Process& process, const Names& names, Techniques& found) {
  std::vector<bool> is_seen(names.string_count());
  int64_t gathered = 0;
  for (const Range& range : process.ranges) {
    if (is_seen[range.name]) continue;
    is_seen[range.name] = true;
    std::string_view name = names[range.name];
    found.has_ddp |= name == "DistributedDataParallel.forward";
    if (name.starts_with("FullyShardedDataParallel.")) found.sharding = "FSDP";
    gathered += name.starts_with("FSDP::all_gather_copy_out") ? 1 : 0;
    if (name.starts_with(kOptimizerRange) && found.optimizer.empty()) {
      name.remove_prefix(std::string_view(kOptimizerRange).size());
      found.optimizer = name.substr(0, name.find('.'));
    }
  }
  if (gathered == 0) return;
  found.sharding = "FSDP2";
  found.sharded_units = std::max(gathered, found.sharded_units.value_or(0));
}

}  // namespace

Techniques TechniquesOf(const Process& process, const Names& names) {
  Techniques found{.precision = std::string(FactOf(process.facts, kAutocastFact)),
                   .optimizer = std::string(FactOf(process.facts, kOptimizerFact))};
  found.has_autocast = !found.precision.empty();
  if (!found.has_autocast) found.precision = PrecisionOfKernels(process, names);
  ReadScopes(process, names, found);
  ReadRanges(process, names, found);
  const auto scatters = [&](const Collective& call) {
    return names[call.name] == "reduce_scatter";
  };
  if (!found.is_sharded() && std::ranges::any_of(process.collectives, scatters)) {
    found.sharding = "other";
  }
  return found;
}

}  // namespace gpurewind::inline trace
