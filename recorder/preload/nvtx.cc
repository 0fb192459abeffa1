// NVTX ranges. NVTX is compiled into each of its users, and calls whichever library
// NVTX_INJECTION64_PATH names.
#define NVTX_NO_IMPL
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "recorder/preload/annotations.h"
#include "recorder/preload/call_sites.h"
#include "recorder/preload/symbols.h"

namespace gpurewind::recorder::preload {
namespace {

// A range that any thread may end. It is written whole at its end, in that thread's ring.
struct StartedRange {
  Time start;
  RangeName name;
  uint32_t stack;
};

PER_PROCESS LockedMap<StartedRange> started;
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

RangeName NameOf(const char* text) { return NameOfRange(text != nullptr ? text : ""); }

RangeName NameOf(const wchar_t* text) {
  char narrow[RangeName::kMaxSize];
  size_t size = 0;
  for (; text != nullptr && text[size] != 0 && size < sizeof narrow; ++size) {
    narrow[size] = text[size] > 0 && text[size] < 0x80 ? static_cast<char>(text[size]) : '?';
  }
  return NameOfRange({narrow, size});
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

Thread* ThreadFor(nvtxDomainHandle_t domain) {
  return IsLibrarys(domain) ? nullptr : RecordedThread();
}

template <typename Name>
int Push(nvtxDomainHandle_t domain, Name name) {
  Thread* thread = ThreadFor(domain);
  return thread != nullptr
             ? PushRange(*thread, domain, NameOf(name), CallSite(*thread), RangeSource::kNvtx)
             : NVTX_NO_PUSH_POP_TRACKING;
}

int Pop(nvtxDomainHandle_t domain) {
  Thread* thread = ThreadFor(domain);
  return thread != nullptr ? PopRange(*thread, domain) : NVTX_NO_PUSH_POP_TRACKING;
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
  if (thread != nullptr && range) WriteWholeRange(*thread, range->start, range->name, range->stack);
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
