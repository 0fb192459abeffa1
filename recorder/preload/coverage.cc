#include "recorder/preload/coverage.h"

#include "recorder/preload/recording.h"
#include "schema/coverage_facts.h"

namespace gpurewind::preload {
namespace {

struct Subject {
  const char* key;
  const char* line;
};

// In the order of Uncovered.
constexpr Subject kSubjects[] = {
    {"graph_collectives",
     "collectives inside CUDA graphs: they are not counted, and no rank is seen to wait in one"},
    {"graph_memory", "memory that CUDA graphs allocate for themselves: it is in no figure"},
    {"array_format", "the memory of CUDA arrays in packed, planar or compressed formats"},
    {"collective_markers",
     "progress markers around collectives: CUDA_DEVICE_MAX_CONNECTIONS is small, so they could "
     "hold back other streams"},
    {"deep_binding", "any CUDA calls of a library that the job loaded with RTLD_DEEPBIND"},
};

// CUPTI and PyTorch's allocators leave a gap of their own kind.
constexpr std::pair<bool Layers::*, const char*> kLayerContents[] = {
    {&Layers::progress_markers, "progress markers"},
    {&Layers::nvtx, "NVTX ranges"},
    {&Layers::library_calls, "NCCL and cuDNN calls"},
    {&Layers::call_sites, "Python call sites"},
};

// One bit for each subject. A forked child has its parent's libraries, and none of its graphs.
constinit std::atomic<uint32_t> noted_early = 0;
PER_PROCESS std::atomic<uint32_t> written = 0;

void WriteLine(const char* subject, const char* line) {
  char key[64];
  std::snprintf(key, sizeof key, "%s%s", kNotCoveredFactPrefix, subject);
  WriteFact(key, line);
}

void WriteOnce(size_t subject) {
  const uint32_t bit = 1U << subject;
  if ((written.fetch_or(bit) & bit) == 0)
    WriteLine(kSubjects[subject].key, kSubjects[subject].line);
}

void WriteLayersThatAreOff() {
  char line[160];
  char* end = line;
  for (const auto& [layer, contents] : kLayerContents) {
    if (!(GetSettings().layers.*layer))
      end = stpcpy(stpcpy(end, end != line ? ", " : ""), contents);
  }
  if (end == line) return;
  stpcpy(end, ": turned off for this recording");
  WriteLine("layers", line);
}

}  // namespace

void NoteUncovered(Uncovered subject) {
  const uint32_t bit = 1U << Word(subject);
  if ((written.load(std::memory_order_relaxed) & bit) != 0) return;
  if (subject == Uncovered::kDeepBinding) noted_early |= bit;
  if (IsRecordingProcess()) WriteOnce(Word(subject));
}

void WriteCoverageFacts() {
  WriteLayersThatAreOff();
  for (size_t subject = 0; subject < std::size(kSubjects); ++subject) {
    if ((noted_early >> subject & 1) != 0) WriteOnce(subject);
  }
}

}  // namespace gpurewind::preload
