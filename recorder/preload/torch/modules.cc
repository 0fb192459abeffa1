#include "recorder/preload/torch/modules.h"

#include "recorder/preload/python/notebook.h"
#include "recorder/preload/torch/functions.h"
#include "recorder/preload/torch/operators.h"
#include "recorder/preload/torch/phases.h"
#include "recorder/preload/torch/steps.h"

namespace gpurewind::recorder::preload {

constinit std::atomic<const char*> module_call_code = nullptr;

namespace {

using python::Frame;
using python::Inspection;
using python::Object;

constexpr size_t kMaxPath = 200;
// Containers, and modules whose forward() is called directly, lie between a caller and its callee.
constexpr int kMaxLevelsBetween = 8;
constexpr int kMaxModulesSearched = 20'000;
constexpr uint32_t kMaxFailedSearches = 4;
// An optimizer is nearly always made before the first pass, and else shows itself when it steps.
constexpr uint32_t kMaxOptimizerSearches = 4;

// Only a thread with the GIL writes one, or reads more than its `name`.
struct KnownModule {
  std::atomic<uint32_t> name = 0;
  uint64_t identity = 0;  // differs for a later module at the same address
  uint64_t called_from = 0;
  bool has_weights = false;
  char path[kMaxPath] = {};
};

PER_PROCESS SharedIndex<KnownModule*> known_modules;
PER_PROCESS SharedIndex<uint32_t> failed_searches;
PER_PROCESS std::atomic<uint32_t> optimizer_searches[2] = {};  // in evaluation, and in training
constinit std::atomic<const void*> module_query = nullptr;  // where a module's question comes from
constinit std::atomic<const char*> module_body_code = nullptr;
constinit std::atomic<bool> may_be_notebook = true;

std::string_view ClassOf(Object module) { return python::NameOfType(python::TypeOf(module)); }

// The user did not name these.
bool IsWrappersChild(Object parent, std::string_view key) {
  return key == "_orig_mod" || key == "_fsdp_wrapped_module" ||
         key == "_checkpoint_wrapped_module" || key == "_forward_module" ||
         (key == "module" &&
          (ClassOf(parent).ends_with("DataParallel") || ClassOf(parent) == "DeepSpeedEngine"));
}

class PathFinder {
 public:
  PathFinder(const Inspection& look, Object wanted, char (&path)[kMaxPath])
      : look_(look), wanted_(wanted), path_(path) {}

  // Lengthens the path, which is the ancestor's, by the shortest way down. False if there is none.
  bool Find(Object ancestor, int most_levels) {
    const size_t size = std::strlen(path_);
    for (int levels = 1; levels <= most_levels && searched_ < kMaxModulesSearched; ++levels) {
      if (FindBelow(ancestor, levels, size)) return true;
    }
    path_[size] = '\0';
    return false;
  }

 private:
  bool FindBelow(Object parent, int levels, size_t size) {
    const Object children = look_.Attribute(parent, "_modules");
    Object key = nullptr;
    Object child = nullptr;
    for (ssize_t at = 0; look_.Next(children, at, key, child);) {
      if (levels == 1 ? child != wanted_ : ++searched_ > kMaxModulesSearched) continue;
      const size_t longer = Append(parent, key, size);
      if (levels == 1 || FindBelow(child, levels - 1, longer)) return true;
    }
    return false;
  }

  size_t Append(Object parent, Object key, size_t size) {
    char buffer[kMaxPath];
    const std::string_view name = look_.TextOf(key, buffer);
    const auto add = [&](std::string_view part) {
      if (size + part.size() + 2 > kMaxPath) return;
      if (size > 0) path_[size++] = '.';
      size = std::ranges::copy(part, path_ + size).out - path_;
    };
    // A bare number would say nothing.
    if (size == 0 && name.find_first_not_of("0123456789") == std::string_view::npos) {
      add(ClassOf(parent));
    }
    if (!IsWrappersChild(parent, name)) add(name);
    path_[size] = '\0';
    return size;
  }

  const Inspection& look_;
  Object wanted_;
  char (&path_)[kMaxPath];
  int searched_ = 0;
};

// A module that is no descendant of its caller, such as a loss made on the spot, gets its name.
[[gnu::noinline]] void Name(const Frame& innermost, Object module, Object parent,
                            KnownModule& known) {
  const Inspection look(innermost);
  known.has_weights = look.SizeOf(look.Attribute(module, "_modules")) > 0 ||
                      look.SizeOf(look.Attribute(module, "_parameters")) > 0;
  const KnownModule* outer = parent != nullptr ? known_modules.Find(Word(parent)) : nullptr;
  char path[kMaxPath] = {};
  if (outer != nullptr) std::ranges::copy(outer->path, path);
  if (parent != nullptr && parent != module) {
    // One that is made on the spot is new in every call, and not worth a whole search each time.
    const uint64_t kind =
        HashOf(parent, python::TypeOf(module), known.has_weights, WeightGeneration()) | 1;
    const uint32_t misses = failed_searches.Find(kind);
    const bool may_go_deep = misses < kMaxFailedSearches;
    if (!PathFinder(look, module, path).Find(parent, may_go_deep ? kMaxLevelsBetween : 1) &&
        may_go_deep) {
      failed_searches.Set(kind, misses + 1);
    }
  }
  std::ranges::copy(path, known.path);
  known.name = Text(path[0] != '\0' ? path : ClassOf(module));
}

// Making an optimizer wraps its class's step(), and marks the wrapper.
void LookForOptimizer(const Frame& innermost) {
  const Inspection look(innermost);
  const Object made = look.FindSubclass(
      look.Attribute(look.Imported("torch.optim.optimizer"), "Optimizer"),
      [](const Inspection& within, Object type) {
        return within.Attribute(within.Attribute(type, "step"), "hooked") != nullptr;
      });
  if (made != nullptr) NoteOptimizerMade(python::NameOfType(made));
}

void NoteOutermostCall(Thread& thread, const Frame& innermost, Object module) {
  const Phase phase = torch::functions.keeps_graph() ? Phase::Forward : Phase::Evaluation;
  // A dry run must not end in an evaluation that comes before the training.
  const bool may_train = phase == Phase::Forward || GetSettings().last_step > 0;
  if (may_train && !KnowsOfOptimizer() &&
      optimizer_searches[phase == Phase::Forward] < kMaxOptimizerSearches) {
    ++optimizer_searches[phase == Phase::Forward];
    LookForOptimizer(innermost);
  }
  const bool is_repeat = NoteModelCall(thread, Word(module));
  // A frozen teacher or encoder belongs to the training pass that is under way.
  const Phase present = thread.model.phase;
  if (is_repeat || (present != phase && present != Phase::Forward)) EnterPhase(thread, phase);
}

void NoteModuleCall(Thread& thread, const Frame& innermost, const Frame& call) {
  const Object module = call.first_local();
  Object parent = nullptr;
  call.caller().Walk([&](const Frame& frame) {
    if (frame.code() == call.code()) parent = frame.first_local();
    return parent == nullptr;
  });
  KnownModule* known = known_modules.Find(Word(module));
  if (known == nullptr) {
    known = NewForever<KnownModule>();
    if (known == nullptr || !known_modules.Set(Word(module), known)) return std::free(known);
  }
  // With no caller it keeps the name that it had with one: checkpointing calls a layer again so.
  const uint64_t identity = HashOf(python::TypeOf(module), WeightGeneration());
  const uint64_t called_from = parent != nullptr ? HashOf(parent, NameOfModule(parent)) : 0;
  if (known->identity != identity || (parent != nullptr && known->called_from != called_from)) {
    known->identity = identity;
    known->called_from = called_from;
    Name(innermost, module, parent, *known);
  }
  if (parent == nullptr && known->has_weights && !RunsBackward(thread) &&
      thread.model.loader == nullptr) {
    NoteOutermostCall(thread, innermost, module);
  }
}

// From 3.12 on, a frame of the interpreter's own may lie between the two halves of a module's call.
template <typename Predicate>
Frame CallerThat(const Frame& innermost, Predicate is_wanted) {
  Frame frame = innermost.caller();
  if (frame && !(frame.has_code() && is_wanted(frame))) frame = frame.caller();
  return frame && frame.has_code() && is_wanted(frame) ? frame : Frame();
}

// The frame of Module.__call__, if `innermost` is the function that it forwards to.
Frame FindModuleCall(const Frame& innermost) {
  char buffer[1024];
  if (!innermost.has_code() || innermost.function(buffer) != "_call_impl") return {};
  return CallerThat(innermost, [&](const Frame& frame) {
    return frame.function(buffer) == "_wrapped_call_impl" &&
           frame.file(buffer).ends_with("torch/nn/modules/module.py");
  });
}

}  // namespace

void NoteTracingQuery(const void* caller) {
  const void* known_query = module_query.load(std::memory_order_relaxed);
  if (caller != known_query && known_query != nullptr &&
      !may_be_notebook.load(std::memory_order_relaxed) &&
      !wants_operators.load(std::memory_order_relaxed)) [[likely]] {
    return;
  }
  const Frame innermost = python::may_have_frames ? Frame::Innermost() : Frame();
  Thread* thread = python::HoldsGil(innermost) ? torch::FollowedThread() : nullptr;
  if (thread == nullptr) return;
  if (wants_operators) ResumeWatchingOperators();
  if (may_be_notebook) may_be_notebook = python::LearnCells(innermost);

  if (const Frame call = known_query == nullptr ? FindModuleCall(innermost) : Frame()) {
    module_call_code = call.code();
    module_body_code = innermost.code();
    module_query = known_query = caller;
  }
  // Any Python code may ask the same question.
  if (caller != known_query || innermost.code() != module_body_code) return;
  const auto is_call = [](const Frame& frame) { return frame.code() == module_call_code; };
  if (const Frame call = CallerThat(innermost, is_call)) NoteModuleCall(*thread, innermost, call);
}

uint32_t NameOfModule(const char* module) {
  const KnownModule* known = module != nullptr ? known_modules.Find(Word(module)) : nullptr;
  return known != nullptr ? known->name.load(std::memory_order_relaxed) : 0;
}

}  // namespace gpurewind::recorder::preload
