#include "recorder/preload/torch/scopes.h"

#include "recorder/preload/torch/modules.h"
#include "recorder/preload/torch/operators.h"
#include "recorder/preload/torch/phases.h"
#include "recorder/preload/torch/steps.h"

namespace gpurewind::recorder::preload {
namespace {

using schema::CodeTraits;
using schema::OperatorKind;
using schema::Purpose;

constexpr CodeTraits kNoTraits;

PER_PROCESS SharedIndex<uint32_t> scope_ids;

// A model with no modules, or a compiled one, has no call that announces its forward pass.
void NoteUnannouncedPass(Thread& thread, const CodeTraits& traits, OperatorKind op) {
  const bool is_compiled = Has(traits.techniques, schema::Technique::Compilation);
  if (traits.purpose != Purpose::Unknown || (op != OperatorKind::kLayer && !is_compiled)) return;
  // A compiled graph runs without grad mode, as one node.
  if (traits.in_autograd_function || torch::functions.keeps_graph()) {
    EnterPhase(thread, Phase::Forward);
  }
}

Phase PhaseAt(Thread& thread, const CodeTraits& traits, OperatorKind op) {
  // Leaving no_grad ends an evaluation.
  if (thread.model.phase == Phase::Evaluation && !traits.in_model &&
      torch::functions.keeps_graph()) {
    EnterPhase(thread, Phase::Between);
  }
  Phase phase = PhaseOf(thread);
  if (phase == Phase::Optimizer && traits.in_closure && torch::functions.keeps_graph()) {
    phase = Phase::Between;
  } else if (phase == Phase::Between && traits.in_optimizer) {
    if (Has(traits.techniques, schema::Technique::Compilation)) NoteCompiledOptimizer(thread);
    return Phase::Optimizer;
  }
  if (phase == Phase::Setup || phase == Phase::Between) {
    NoteUnannouncedPass(thread, traits, op);
    if (thread.model.phase == Phase::Forward) return Phase::Forward;
  }
  if (traits.in_model)
    return phase == Phase::Setup || phase == Phase::Between ? Phase::Evaluation : phase;
  const bool makes_batch = op == OperatorKind::kFactory || op == OperatorKind::kUpload;
  if (phase == Phase::Between && makes_batch && traits.purpose == Purpose::Unknown)
    return Phase::Data;
  // A job may turn gradients off for good.
  return phase == Phase::Evaluation && op == OperatorKind::kFactory ? Phase::Data : phase;
}

Purpose PurposeAt(const Thread& thread, const CodeTraits& traits, Phase phase, bool in_module) {
  if (thread.model.takes_workspace) return Purpose::Workspace;
  if (traits.purpose != Purpose::Unknown || phase != Phase::Backward) return traits.purpose;
  // A node builds a graph when it is asked to create one, and when checkpointing recomputes.
  const bool builds_graph = thread.model.node != nullptr && torch::functions.keeps_graph();
  return in_module || builds_graph ? Purpose::Recomputation : Purpose::Unknown;
}

// The argument of GradScaler's step() or unscale_().
[[gnu::noinline]] uint64_t OptimizerOfScaler() {
  const char* optimizer = nullptr;
  python::Frame::Innermost().Walk([&](const python::Frame& frame) {
    char file[1024];
    char function[1024];
    if (schema::TraitsOfFrame(frame.file(file), frame.function(function)).unscales)
      optimizer = frame.argument(1);
    return optimizer == nullptr;
  });
  return Word(optimizer);
}

}  // namespace

[[gnu::flatten]] uint32_t FindCallScope(Thread& thread) {
  uint32_t module = 0;
  Site* site = CurrentSite([&](const python::Frame& frame) {
    if (module == 0) module = ModuleCalledIn(frame);
  });
  const CodeTraits& traits = site != nullptr ? site->traits : kNoTraits;
  const bool is_nodes = RunsBackward(thread) && module == 0 && thread.model.optimizer == nullptr;
  const Operator op = is_nodes ? Operator{thread.model.node_name} : OperatorAt(thread, site);
  const Phase phase = PhaseAt(thread, traits, op.kind);
  const Purpose purpose = PurposeAt(thread, traits, phase, module != 0);
  if (traits.scales_loss) NoteLossScaled();
  if (traits.unscales && thread.model.scaled_optimizer == 0)
    thread.model.scaled_optimizer = OptimizerOfScaler();
  if (traits.updates_scale)
    NoteScaleUpdated(thread, std::exchange(thread.model.scaled_optimizer, 0));
  if (purpose == Purpose::Parameters && !traits.in_model && phase != Phase::Backward) {
    NoteNewWeights();
  }

  const uint32_t outer = BackwardCallerOf(thread, site);
  const uint32_t stack =
      site == nullptr || (outer != 0 && site->has_only_frameworks) ? 0 : site->stack;
  const uint64_t key = HashOf(uint64_t{stack} << 32 | outer, uint64_t{module} << 32 | op.name,
                              Word(phase) << 16 | Word(purpose) << 8 | traits.techniques) |
                       1;
  if (const uint32_t known = scope_ids.Find(key)) [[likely]]
    return known;
  const uint32_t id =
      DefineScope({0, stack, outer, module, op.name, phase, purpose, traits.techniques});
  return id != 0 && scope_ids.Set(key, id) ? id : CallSite(thread);
}

}  // namespace gpurewind::recorder::preload
