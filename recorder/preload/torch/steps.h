// Counts the job's steps as it runs, for the trace and for --max-inflight-steps.
//
// A step is an optimizer's, if the job trains with one; else a backward pass; else a call of the
// model. Several of those may take turns, as a GAN's do, so a new step begins only when one comes
// again.
#pragma once

#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

void NoteOptimizerMade(std::string_view class_name);
bool KnowsOfOptimizer();

// An outermost module with weights is called. True if it has been called before in this pass.
bool NoteModelCall(Thread& thread, uint64_t module);
// `site` tells one loop's backward() calls apart.
void NoteEndOfBackward(Thread& thread, uint64_t site);
void NoteEndOfOptimizer(Thread& thread, uint64_t optimizer);
// torch.compile removes the range around an optimizer, so its first kernel ends the step.
void NoteCompiledOptimizer(Thread& thread);

// GradScaler may skip the optimizer, so between these two, only the second ends a step.
void NoteLossScaled();
void NoteScaleUpdated(Thread& thread, uint64_t optimizer);

// Weights were allocated outside any pass. The count tells one model from its successor.
void NoteNewWeights();
uint32_t WeightGeneration();

// An optimizer that is captured steps whenever its graph is launched.
void NoteGraphInstantiated(const void* graph);
void NoteGraphLaunched(Thread& thread, const void* graph);

// Of a range that is named like a step. The reader finds those for itself, so this only paces.
void NoteEndOfNamedStep();

}  // namespace gpurewind::recorder::preload
