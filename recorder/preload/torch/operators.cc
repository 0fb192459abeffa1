#include "recorder/preload/torch/operators.h"

#include "base/lists/model_facts.h"
#include "recorder/preload/annotations.h"
#include "recorder/preload/torch/functions.h"

namespace gpurewind::recorder::preload {

PER_PROCESS std::atomic<bool> wants_operators = false;

namespace {

using torch::functions;

// A Site's `op` is one of these, or an Operator's name and kind, with the name above kKindBits.
enum : uint32_t { kNeverSeen, kNotKnown, kVaries };
constexpr int kKindBits = 2;

// For a job that has no steps. A large model's first step has fewer.
constexpr uint32_t kMaxOperatorsWithoutNews = 500'000;
// A job whose stacks are ever new is not watched for ever.
constexpr uint32_t kMaxResumptions = 256;

constinit uint64_t subscription = 0;
PER_PROCESS std::atomic<bool> is_paused = false;
PER_PROCESS std::atomic<bool> step_had_news = false;
PER_PROCESS std::atomic<uint32_t> operators_without_news = 0;
PER_PROCESS std::atomic<uint32_t> resumptions = 0;
PER_PROCESS std::atomic<bool> has_seen_autocast = false;

void Pause() {
  if (!GetSettings().layers.operators && !is_paused.exchange(true)) {
    functions.disable_callback(subscription);
  }
}

void NoteNews() {
  step_had_news = true;
  operators_without_news = 0;
  if (is_paused && resumptions < kMaxResumptions) wants_operators = true;
}

void NoteAutocast() {
  if (has_seen_autocast || !functions.uses_autocast(torch::kCudaDeviceType)) return;
  has_seen_autocast = true;
  const bool is_brain = functions.autocast_type(torch::kCudaDeviceType) == torch::kBFloat16Type;
  WriteFact(kAutocastFact, is_brain ? "bfloat16" : "float16");
}

void StartOperator(Thread& thread, const void* function) {
  const bool gets_range = GetSettings().layers.operators;
  if (thread.model.op != nullptr && !gets_range) return;
  const char* name = functions.name_of(function);
  if (!schema::NamesOperator(name)) return;
  if (thread.model.op == nullptr) {
    thread.model.op = function;
    thread.model.op_name = name;
    NoteAutocast();
    if (++operators_without_news > kMaxOperatorsWithoutNews) Pause();
  }
  if (gets_range) {
    PushRange(thread, function, NameOfRange(name), CallSite(thread), RangeSource::kOperator);
  }
}

void EndOperator(Thread& thread, const void* function) {
  if (thread.model.op == function) thread.model.op = nullptr;
  if (GetSettings().layers.operators && schema::NamesOperator(functions.name_of(function))) {
    PopRange(thread, function);
  }
}

}  // namespace

void WatchOperators() {
  subscription = torch::Subscribe<StartOperator, EndOperator>(torch::RecordScope::kOperator);
}

Operator OperatorAt(const Thread& thread, Site* site) {
  const uint32_t known = site != nullptr ? site->op.load(std::memory_order_relaxed) : kVaries;
  if (thread.model.op == nullptr) {
    if (known > kVaries) [[likely]] {
      return {known >> kKindBits, static_cast<schema::OperatorKind>(known % (1U << kKindBits))};
    }
    if (known == kNeverSeen) {
      site->op = kNotKnown;
      NoteNews();
    }
    return {};
  }
  const Operator running{Text(thread.model.op_name), schema::KindOfOperator(thread.model.op_name)};
  const uint32_t seen = running.name << kKindBits | static_cast<uint32_t>(running.kind);
  if (known != seen && known != kVaries && running.name != 0) {
    site->op = known > kVaries ? kVaries : seen;
    NoteNews();
  }
  return running;
}

void NoteStepForOperators() {
  if (!step_had_news.exchange(false)) Pause();
}

void ResumeWatchingOperators() {
  wants_operators = false;
  if (!is_paused.exchange(false)) return;
  ++resumptions;
  functions.enable_callback(subscription);
}

}  // namespace gpurewind::recorder::preload
