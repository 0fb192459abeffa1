// Contexts, and each thread's stack of them.

#include "standin/driver/graph.h"
#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

// Plain data, because exit handlers use it after thread-local objects have been destroyed.
constexpr int kMaxDepth = 256;
thread_local Context* context_stack[kMaxDepth];
thread_local int context_depth = 0;

Context& NewContext(CUdevice device) {
  static uint32_t next_id = 1;
  Card(device);
  auto context = std::make_shared<Context>();
  context->device = device;
  context->id = next_id++;
  Contexts::Add(context);
  return *context;
}

void SetActive(Context& context, bool active) {
  Observer* observer = The<Engine>().observer;
  if (observer != nullptr && context.active != active)
    observer->ContextChanged(HandleOf(&context), active);
  context.active = active;
}

void Activate(Context& context) {
  if (context.active) return;
  SetActive(context, true);
  context.fault = new CUresult(CUDA_SUCCESS);
  context.legacy_stream = NewStream(context, CU_STREAM_DEFAULT, 0);
  context.limits = {{CU_LIMIT_STACK_SIZE, 1024},
                    {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                    {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20}};
  The<Ledger>().Join(Card(context.device));
}

void Drain(const Context& context) {
  std::vector<OperationPtr> ends;
  ends.reserve(context.streams.size());
  for (const StreamPtr& stream : context.streams) ends.push_back(stream->last);
  for (const OperationPtr& end : ends) The<Engine>().Wait(end);
}

// A green context shares the memory of its device's primary context.
struct GreenContext {
  Context* context;
};
using GreenContexts = Handles<GreenContext, CUgreenCtx, CUDA_ERROR_INVALID_CONTEXT>;

void Deactivate(Context& context) {
  Drain(context);
  SetActive(context, false);
  for (const StreamPtr& stream : context.streams) Streams::Forget(stream.get());
  context.streams.clear();
  context.per_thread_streams.clear();
  context.peers.clear();
  FreeAllOf(context);
}

Context& Primary(CUdevice device) {
  static Context* primaries[kMaxDevices];
  Card(device);
  if (primaries[device] == nullptr) {
    primaries[device] = &NewContext(device);
    primaries[device]->primary = true;
  }
  return *primaries[device];
}

Context& NamedOrCurrent(CUcontext handle) {
  Context* context = handle != nullptr ? Contexts::Get(handle).get() : CurrentContextOrNull();
  Require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  return *context;
}

}  // namespace

Context* CurrentContextOrNull() {
  return context_depth > 0 ? context_stack[context_depth - 1] : nullptr;
}

Context& Usable(Context* context) {
  Require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  Require(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  Require(*context->fault == CUDA_SUCCESS, *context->fault);
  return *context;
}

Context& CurrentContext() { return Usable(CurrentContextOrNull()); }

void Synchronize(Context& context) {
  Drain(context);
  Usable(&context);
  SettlePools();
}

namespace api {

void DevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  Context& context = Primary(device);
  Out(handle) = HandleOf(&context);
  Activate(context);
  ++context.retained;
}

void DevicePrimaryCtxRelease_v2(CUdevice device) {
  Context& context = Primary(device);
  Require(context.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.retained == 0) Deactivate(context);
}

void DevicePrimaryCtxReset_v2(CUdevice device) { Deactivate(Primary(device)); }

void DevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) { Primary(device).flags = flags; }

void DevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  Out(flags) = Primary(device).flags;
  Out(active) = Primary(device).active;
}

void CtxPushCurrent_v2(CUcontext handle) {
  Context* context = Contexts::Get(handle).get();
  Require(context_depth < kMaxDepth, CUDA_ERROR_OUT_OF_MEMORY);
  context_stack[context_depth++] = context;
}

void CtxPopCurrent_v2(CUcontext* handle) {
  Require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  SetIfAsked(handle, HandleOf(context_stack[--context_depth]));
}

void CtxSetCurrent(CUcontext handle) {
  if (handle != nullptr) Contexts::Get(handle);
  if (context_depth > 0) --context_depth;
  if (handle != nullptr) CtxPushCurrent_v2(handle);
}

void CtxGetCurrent(CUcontext* handle) { Out(handle) = HandleOf(CurrentContextOrNull()); }

void CtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  RequireValid(handle != nullptr && (flags & ~CU_CTX_FLAGS_MASK) == 0);
  Context& context = NewContext(device);
  context.flags = flags;
  Activate(context);
  *handle = HandleOf(&context);
  CtxPushCurrent_v2(*handle);
}

void CtxCreate_v3(CUcontext* handle, CUexecAffinityParam*, int affinities, unsigned flags,
                  CUdevice device) {
  Require(affinities == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
  CtxCreate_v2(handle, flags, device);
}

void CtxCreate_v4(CUcontext* handle, CUctxCreateParams* extra, unsigned flags, CUdevice device) {
  CtxCreate_v3(handle, nullptr, extra != nullptr ? extra->numExecAffinityParams : 0, flags, device);
}

void CtxDestroy_v2(CUcontext handle) {
  Context& context = *Contexts::Get(handle);
  Require(context.active && !context.primary, CUDA_ERROR_INVALID_CONTEXT);
  Deactivate(context);
  if (CurrentContextOrNull() == &context) --context_depth;
}

// The device's processors are not modelled, so the share that it asks for changes nothing.
void GreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned flags) {
  RequireValid(green != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
  CUcontext primary = nullptr;
  DevicePrimaryCtxRetain(&primary, device);
  Context& context = NewContext(device);
  Activate(context);
  *green = GreenContexts::Add(std::make_shared<GreenContext>(&context));
}

void CtxFromGreenCtx(CUcontext* handle, CUgreenCtx green) {
  Out(handle) = HandleOf(GreenContexts::Get(green)->context);
}

void GreenCtxDestroy(CUgreenCtx green) {
  Context& context = *GreenContexts::Remove(green)->context;
  for (auto& [address, region] : The<Regions>()) {
    if (region.context == &context) region.context = &Primary(context.device);
  }
  Deactivate(context);
  DevicePrimaryCtxRelease_v2(context.device);
}

void CtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  Out(device) = NamedOrCurrent(handle).device;
}

void CtxGetDevice(CUdevice* device) { CtxGetDevice_v2(device, nullptr); }

void CtxGetId(CUcontext handle, unsigned long long* id) { Out(id) = NamedOrCurrent(handle).id; }

void CtxGetFlags(unsigned* flags) { Out(flags) = CurrentContext().flags; }

void CtxGetApiVersion(CUcontext handle, unsigned* version) {
  NamedOrCurrent(handle);
  Out(version) = 3020;
}

void CtxSynchronize_v2(CUcontext handle) {
  Context& context = Usable(&NamedOrCurrent(handle));
  for (const StreamPtr& stream : context.streams) RefuseIfCapturing(*stream);
  Synchronize(context);
}

void CtxSynchronize() { CtxSynchronize_v2(nullptr); }

void CtxSetLimit(CUlimit limit, size_t value) { CurrentContext().limits[limit] = value; }

void CtxGetLimit(size_t* value, CUlimit limit) { Out(value) = CurrentContext().limits[limit]; }

void CtxGetStreamPriorityRange(int* least, int* greatest) {
  CurrentContext();
  SetIfAsked(least, 0);
  SetIfAsked(greatest, kGreatestPriority);
}

void CtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  const Context* peer = Contexts::Get(handle).get();
  RequireValid(flags == 0);
  Require(peer->device != CurrentContext().device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  Require(CurrentContext().peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

void CtxDisablePeerAccess(CUcontext handle) {
  Require(CurrentContext().peers.erase(Contexts::Get(handle).get()) == 1,
          CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

}  // namespace api
}  // namespace gpurewind::standin
