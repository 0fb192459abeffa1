// NVTX ranges. NVTX is compiled into each of its users, and calls whichever library
// NVTX_INJECTION64_PATH names.
#define NVTX_NO_IMPL
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "base/lists/step_names.h"
#include "recorder/preload/call_sites.h"
#include "recorder/preload/driver/pacing.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr int kMaxRange = 32;
constexpr size_t kMaxName = 256;
// Names that count, as "step 12345" does, would fill the process's table for ever.
constexpr uint32_t kMaxKeptNames = 4096;

struct RangeName {
  uint32_t id = 0;
  bool ends_paced_step = false;
  char text[kMaxName];  // if the id is kInlineText
};

struct OpenRange {
  uint64_t begin;
  nvtxDomainHandle_t domain;
  bool ends_paced_step;
};

struct RangeStack {
  OpenRange ranges[kMaxRange];
  int depth;  // may exceed kMaxRange; those ranges are not recorded
  // Tells a forked child that the open ranges are in its parent's ring.
  uint64_t epoch;
};

// A range that any thread may end. It is written whole at its end, in that thread's ring.
struct StartedRange {
  Time start;
  RangeName name;
  uint32_t stack;
};

// Not thread_local: NVTX may load this library late, into a small reserve that others need too.
pthread_key_t stack_key;
constinit bool has_stack_key = false;
PER_PROCESS std::atomic<uint64_t> epoch = 0;
PER_PROCESS LockedMap<StartedRange> started;
PER_PROCESS SharedIndex<uint32_t> kept_names;
PER_PROCESS std::atomic<uint32_t> kept_name_count = 0;
constinit std::atomic<uint64_t> started_count = 0;

// Handles outlive a fork, unlike text ids, so each is a copy of its text.
constinit SharedIndex<char*> handles;

char* HandleFor(const char* text) {
  if (text == nullptr) return nullptr;
  const uint64_t key = HashBytes(text);
  if (char* known = handles.Find(key)) return known;
  char* copy = strdup(text);
  handles.Set(key, copy);
  return copy;
}

// These mark their own insides, at a cost, and their calls are recorded anyway.
bool IsLibrarys(nvtxDomainHandle_t domain) {
  const std::string_view name = domain != nullptr ? reinterpret_cast<const char*>(domain) : "";
  return name == "NCCL" || name == "CCCL" || name == "cuBLAS" || name == "cuDNN";
}

RangeName NameOf(std::string_view text) {
  RangeName name;
  name.ends_paced_step = GetSettings().pacing.limits.steps > 0 && NamesTrainingStep(text);
  const uint64_t key = HashBytes(text);
  name.id = kept_names.Find(key);
  if (name.id != 0 || text.empty()) return name;
  if (kept_name_count < kMaxKeptNames) {
    ++kept_name_count;
    name.id = Text(text);
    kept_names.Set(key, name.id);
    return name;
  }
  name.id = schema::kInlineText;
  const size_t size = std::min(text.size(), kMaxName - 1);
  std::memcpy(name.text, text.data(), size);
  name.text[size] = '\0';
  return name;
}

RangeName NameOf(const char* text) { return NameOf(std::string_view(text != nullptr ? text : "")); }

RangeName NameOf(const wchar_t* text) {
  char narrow[kMaxName];
  size_t size = 0;
  for (; text != nullptr && text[size] != 0 && size < sizeof narrow; ++size) {
    narrow[size] = text[size] > 0 && text[size] < 0x80 ? static_cast<char>(text[size]) : '?';
  }
  return NameOf(std::string_view(narrow, size));
}

RangeName NameOf(const nvtxEventAttributes_t* event) {
  switch (event != nullptr ? event->messageType : 0) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return NameOf(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return NameOf(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return NameOf(reinterpret_cast<const char*>(event->message.registered));
    default:
      return NameOf("");
  }
}

uint64_t WriteBegin(Thread& thread, Time start, const RangeName& name, uint32_t stack) {
  if (name.id == schema::kInlineText && thread.ring.has_ring()) {
    thread.ring.WriteInlineText(name.text);
  }
  return thread.Write(schema::RangeBegin(start, name.id, stack, schema::RangeKind::Annotation));
}

Thread* ThreadFor(nvtxDomainHandle_t domain) {
  return IsLibrarys(domain) ? nullptr : RecordedThread();
}

RangeStack* ThisThreadsStack() {
  if (!has_stack_key) return nullptr;
  auto* stack = static_cast<RangeStack*>(pthread_getspecific(stack_key));
  if (stack == nullptr) {
    stack = NewForever<RangeStack>();
    if (stack == nullptr || pthread_setspecific(stack_key, stack) != 0) {
      std::free(stack);
      return nullptr;
    }
  }
  uint64_t unset = 0;
  if (epoch.load(std::memory_order_relaxed) == 0) epoch.compare_exchange_strong(unset, Now());
  if (std::exchange(stack->epoch, epoch) != epoch) stack->depth = 0;
  return stack;
}

template <typename Name>
int Push(nvtxDomainHandle_t domain, Name name) {
  Thread* thread = ThreadFor(domain);
  RangeStack* stack = thread != nullptr ? ThisThreadsStack() : nullptr;
  if (stack == nullptr) return NVTX_NO_PUSH_POP_TRACKING;
  if (stack->depth < kMaxRange) {
    const RangeName known = NameOf(name);
    stack->ranges[stack->depth] = {WriteBegin(*thread, Now(), known, CallSite(*thread)), domain,
                                   known.ends_paced_step};
  }
  return stack->depth++;
}

int Pop(nvtxDomainHandle_t domain) {
  Thread* thread = ThreadFor(domain);
  RangeStack* stack = thread != nullptr ? ThisThreadsStack() : nullptr;
  if (stack == nullptr) return NVTX_NO_PUSH_POP_TRACKING;
  if (stack->depth > kMaxRange) return --stack->depth;
  // Each domain nests by itself.
  for (int at = stack->depth - 1; at >= 0; --at) {
    if (stack->ranges[at].domain != domain) continue;
    thread->Write(schema::RangeEnd(Now(), stack->ranges[at].begin, 0));
    if (stack->ranges[at].ends_paced_step) NoteEndOfStep();
    std::copy(stack->ranges + at + 1, stack->ranges + stack->depth, stack->ranges + at);
    return --stack->depth;
  }
  return -1;
}

template <typename Name>
nvtxRangeId_t Start(nvtxDomainHandle_t domain, Name name) {
  const Thread* thread = ThreadFor(domain);
  if (thread == nullptr) return 0;
  const nvtxRangeId_t id = ++started_count;
  started.Set(id, {Now(), NameOf(name), CallSite(*thread)});
  return id;
}

void End(nvtxDomainHandle_t domain, nvtxRangeId_t id) {
  Thread* thread = ThreadFor(domain);
  const std::optional<StartedRange> range = started.Take(id);
  if (thread == nullptr || !range) return;
  const uint64_t begin = WriteBegin(*thread, range->start, range->name, range->stack);
  thread->Write(schema::RangeEnd(Now(), begin, 0));
  if (range->name.ends_paced_step) NoteEndOfStep();
}

template <auto kFunction, typename... Arguments>
auto InDefaultDomain(Arguments... arguments) {
  return kFunction(nullptr, arguments...);
}

nvtxDomainHandle_t CreateDomain(const char* name) {
  // XLA and TensorFlow take a domain as the sign of Nsight, and then hide the names of their
  // operations from their own profiler. With no tool attached they get none.
  if (name != nullptr && std::strcmp(name, "TSL") == 0) return nullptr;
  return reinterpret_cast<nvtxDomainHandle_t>(HandleFor(name));
}

nvtxStringHandle_t RegisterString(nvtxDomainHandle_t /*domain*/, const char* text) {
  return reinterpret_cast<nvtxStringHandle_t>(HandleFor(text));
}

void MakeStackKey() { has_stack_key = pthread_key_create(&stack_key, std::free) == 0; }

// A script that sets LD_PRELOAD anew drops the hooks, and NVTX still loads this library.
void SayIfNotPreloaded() {
  PER_PROCESS static std::atomic<bool> has_looked = false;
  if (has_looked.exchange(true)) return;
  void* global_scope = dlopen(nullptr, RTLD_LAZY);
  if (FindSymbol(global_scope, "InitializeInjectionNvtx2") == nullptr &&
      RecordedThread() != nullptr) {
    WriteGap(GapKind::MissedCalls, "LD_PRELOAD was replaced, so only NVTX ranges are recorded",
             Now());
  }
}

class Module {
 public:
  Module(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule id) {
    if (callbacks.GetModuleFunctionTable(id, &table_, &size_) == 0) size_ = 0;
  }

  template <typename Function>
  void Set(unsigned id, std::type_identity_t<Function> function) const {
    if (id < size_ && table_[id] != nullptr) {
      *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
    }
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

}  // namespace

// NVTX turns the functions that are not set here into no-ops.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  // The variable may be inherited. After a refusal, NVTX acts as if it were unset.
  if (!GetSettings().layers.nvtx) return 0;
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 1;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, MakeStackKey);
  SayIfNotPreloaded();
  using Event = const nvtxEventAttributes_t*;
  using Wide = const wchar_t*;
#define SET(module, id, name, ...) \
  module.Set<nvtx##name##_impl_fntype>(NVTX_CBID_##id##_##name, __VA_ARGS__)
  const Module core(*callbacks, NVTX_CB_MODULE_CORE);
  SET(core, CORE, RangePushA, InDefaultDomain<Push<const char*>, const char*>);
  SET(core, CORE, RangePushW, InDefaultDomain<Push<Wide>, Wide>);
  SET(core, CORE, RangePushEx, InDefaultDomain<Push<Event>, Event>);
  SET(core, CORE, RangePop, InDefaultDomain<Pop>);
  SET(core, CORE, RangeStartA, InDefaultDomain<Start<const char*>, const char*>);
  SET(core, CORE, RangeStartW, InDefaultDomain<Start<Wide>, Wide>);
  SET(core, CORE, RangeStartEx, InDefaultDomain<Start<Event>, Event>);
  SET(core, CORE, RangeEnd, InDefaultDomain<End, nvtxRangeId_t>);
  const Module domains(*callbacks, NVTX_CB_MODULE_CORE2);
  SET(domains, CORE2, DomainCreateA, CreateDomain);
  SET(domains, CORE2, DomainRegisterStringA, RegisterString);
  SET(domains, CORE2, DomainRangePushEx, Push<Event>);
  SET(domains, CORE2, DomainRangePop, Pop);
  SET(domains, CORE2, DomainRangeStartEx, Start<Event>);
  SET(domains, CORE2, DomainRangeEnd, End);
#undef SET
  return 1;
}

}  // namespace gpurewind::recorder::preload
