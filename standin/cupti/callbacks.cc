// The CUPTI double: correlation ids, and the callbacks of its one subscriber.

#include <cstring>
#include <utility>

#include "standin/cupti/tracing.h"

namespace gpurewind::standin {
namespace {

struct Subscriber {
  CUpti_CallbackFunc callback;
  void* data;
  std::string name;
  CallSwitches enabled;
  std::atomic<bool> context_created = false;
  std::atomic<bool> context_destroyed = false;
};

// A subscriber is never freed, since another thread may still be inside its callback.
std::atomic<Subscriber*> subscriber = nullptr;
std::atomic<uint32_t> next_correlation = 1;
std::atomic<int> open_captures = 0;

struct ThreadState {
  // Of the outermost call, from when something first refers to it.
  uint32_t Correlation() {
    if (correlation == 0 && in_call) correlation = next_correlation++;
    return correlation;
  }

  uint32_t correlation = 0;
  bool in_call = false;
  bool in_callback = false;
  // What the running call did to a context, to be told once the driver is unlocked.
  CUcontext changed_context = nullptr;
  bool context_is_active = false;
};

// Every call of the job passes here, so the state is found without a call to the loader.
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState thread;
thread_local CUptiResult last_error = CUPTI_SUCCESS;

// A launch's function is its first parameter, or follows its configuration.
const char* LaunchedKernel(const Call& call) {
  const std::string_view symbol = call.symbol;
  if (!symbol.starts_with("cuLaunch") || symbol.find("Kernel") == std::string_view::npos)
    return nullptr;
  const auto* words = static_cast<const CUfunction*>(call.parameters);
  return DriverChannel().KernelName(words[symbol.starts_with("cuLaunchKernelEx") ? 1 : 0]);
}

void Notify(const Subscriber& listener, Layer layer, const Call& call, CUpti_CallbackData data) {
  const ContextFacts context = DriverChannel().Describe(nullptr);
  data.functionName = call.symbol;
  data.functionParams = call.parameters;
  data.symbolName = LaunchedKernel(call);
  data.context = context.handle;
  data.contextUid = context.id;
  data.correlationId = thread.Correlation();
  thread.in_callback = true;
  listener.callback(
      listener.data,
      layer == Layer::kDriver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API,
      call.callback_id, &data);
  thread.in_callback = false;
}

void NotifyOfContext(const Subscriber* listener) {
  const CUpti_ResourceData data = {std::exchange(thread.changed_context, nullptr)};
  if (listener != nullptr &&
      (thread.context_is_active ? listener->context_created : listener->context_destroyed)) {
    listener->callback(listener->data, CUPTI_CB_DOMAIN_RESOURCE,
                       thread.context_is_active ? CUPTI_CBID_RESOURCE_CONTEXT_CREATED
                                                : CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
                       &data);
  }
}

int RunFaulty(const Call& call, int (*run)(const Call&)) {
  const std::string_view symbol = call.symbol;
  if (symbol.starts_with("cuGraphLaunch") && RecordsKernels()) HangIf(CuptiFault::kHangWithGraphs);
  const int status = run(call);
  if (symbol.starts_with("cuStreamBeginCapture") && status == CUDA_SUCCESS) ++open_captures;
  if (symbol.starts_with("cuStreamEndCapture") && open_captures > 0) --open_captures;
  return status;
}

class Tracer final : public Observer {
 public:
  // Driver calls made inside a runtime call share its correlation id.
  int Around(Layer layer, const Call& call, int (*run)(const Call&)) override {
    const bool outermost = !std::exchange(thread.in_call, true);
    const bool records = outermost && recorded_calls.On(layer, call.callback_id);
    const Subscriber* listener = subscriber;
    const bool notify =
        listener && !thread.in_callback && listener->enabled.On(layer, call.callback_id);
    uint64_t shared = 0;
    if (notify) {
      Notify(*listener, layer, call, {.callbackSite = CUPTI_API_ENTER, .correlationData = &shared});
    }
    if (records) RecordExternalIds(thread.Correlation());
    const Nanoseconds start = records ? Now() : 0;
    int status = layer == Layer::kDriver && HasCuptiFaults() ? RunFaulty(call, run) : run(call);
    if (thread.changed_context != nullptr) NotifyOfContext(listener);
    if (records) RecordCall(layer, call.callback_id, thread.Correlation(), start, status);
    if (notify && listener == subscriber) {
      Notify(*listener, layer, call,
             {.callbackSite = CUPTI_API_EXIT,
              .functionReturnValue = &status,
              .correlationData = &shared});
    }
    if (outermost) {
      thread.in_call = false;
      thread.correlation = 0;
    }
    return status;
  }

  void ContextChanged(CUcontext context, bool active) override {
    thread.changed_context = context;
    thread.context_is_active = active;
  }

  uint64_t Issued(const Activity& activity) override {
    return RecordIssue(activity, thread.Correlation());
  }

  void Finished(uint64_t ticket, Nanoseconds start, Nanoseconds end) override {
    RecordTimes(ticket, start, end);
  }
};

Subscriber& SubscriberOf(CUpti_SubscriberHandle handle) {
  Subscriber* current = subscriber;
  Require(current != nullptr && handle == reinterpret_cast<CUpti_SubscriberHandle>(current),
          CUPTI_ERROR_INVALID_PARAMETER);
  return *current;
}

Layer LayerOf(CUpti_CallbackDomain domain) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) return Layer::kDriver;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) return Layer::kRuntime;
  const std::string what = "CUPTI callback domain " + std::to_string(domain);
  throw Failure{Unimplemented(what.c_str(), CUPTI_ERROR_NOT_SUPPORTED)};
}

ContextFacts Known(CUcontext handle) {
  const ContextFacts facts = DriverChannel().Describe(handle);
  Require(facts.handle != nullptr, CUPTI_ERROR_INVALID_CONTEXT);
  return facts;
}

}  // namespace

int Enter(const Call& call) {
  const auto status = static_cast<CUptiResult>(RunDefinition(call, CUPTI_ERROR_NOT_INITIALIZED));
  if (status != CUPTI_SUCCESS && std::strcmp(call.symbol, "cuptiGetLastError") != 0) {
    last_error = status;
  }
  return status;
}

void AttachToDriver() { DriverChannel().SetObserver(&The<Tracer>()); }

void Unobserved(void (*calls)()) {
  const bool before = std::exchange(thread.in_callback, true);
  calls();
  thread.in_callback = before;
}

bool AnyCaptureIsOpen() { return open_captures > 0; }

namespace api {

void GetVersion(uint32_t* version) {
  Require(version != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  const char* chosen = std::getenv(kCuptiVersionVariable);
  *version = chosen != nullptr ? std::strtoul(chosen, nullptr, 10) : CUPTI_API_VERSION;
}

CUptiResult GetLastError() { return std::exchange(last_error, CUPTI_SUCCESS); }

void GetResultString(CUptiResult result, const char** text) {
  Require(text != nullptr && StatusName(result) != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  *text = StatusName(result);
}

void GetErrorMessage(CUptiResult result, const char** text) { GetResultString(result, text); }

void Subscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data,
                  CUpti_SubscriberParams* parameters) {
  Require(handle != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  AttachToDriver();
  const bool named = parameters != nullptr && parameters->subscriberName != nullptr;
  auto* fresh = new Subscriber{callback, data, named ? parameters->subscriberName : ""};
  if (Subscriber* other = nullptr; !subscriber.compare_exchange_strong(other, fresh)) {
    delete fresh;
    if (parameters != nullptr && parameters->oldSubscriberName != nullptr) {
      std::snprintf(parameters->oldSubscriberName, parameters->oldSubscriberSize, "%s",
                    other->name.c_str());
    }
    throw Failure{CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED};
  }
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(fresh);
}

void Subscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data) {
  Subscribe_v2(handle, callback, data, nullptr);
}

void Unsubscribe(CUpti_SubscriberHandle handle) {
  SubscriberOf(handle);
  subscriber = nullptr;
}

void EnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                    CUpti_CallbackId id) {
  Subscriber& listener = SubscriberOf(handle);
  const bool resource = domain == CUPTI_CB_DOMAIN_RESOURCE;
  if (resource && id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    listener.context_created = enable != 0;
  } else if (resource && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    listener.context_destroyed = enable != 0;
  } else {
    listener.enabled.Set(LayerOf(domain), id, enable != 0);
  }
}

void EnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  SubscriberOf(handle).enabled.SetAll(LayerOf(domain), enable != 0);
}

void EnableAllDomains(uint32_t enable, CUpti_SubscriberHandle handle) {
  for (Layer layer : {Layer::kDriver, Layer::kRuntime})
    SubscriberOf(handle).enabled.SetAll(layer, enable != 0);
}

void GetCallbackState(uint32_t* enabled, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                      CUpti_CallbackId id) {
  SetIfAsked(enabled, SubscriberOf(handle).enabled.On(LayerOf(domain), id));
}

void GetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  const auto lookup = LayerOf(domain) == Layer::kDriver ? DriverCallbackName : RuntimeCallbackName;
  const char* enumerator = lookup(static_cast<int>(id));
  const char* function = enumerator != nullptr ? std::strstr(enumerator, "_CBID_") : nullptr;
  Require(name != nullptr && function != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  *name = function + std::strlen("_CBID_");
}

void GetContextId(CUcontext context, uint32_t* id) { SetIfAsked(id, Known(context).id); }

void GetDeviceId(CUcontext context, uint32_t* id) { SetIfAsked(id, Known(context).device); }

void GetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t* id) {
  Require(id != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  *id = DriverChannel().StreamId(context, stream, per_thread != 0);
  Require(*id != 0, CUPTI_ERROR_INVALID_STREAM);
}

void GetStreamId(CUcontext context, CUstream stream, uint32_t* id) {
  GetStreamIdEx(context, stream, 0, id);
}

void Finalize() {
  subscriber = nullptr;
  StopRecording();
}

}  // namespace api
}  // namespace gpurewind::standin
