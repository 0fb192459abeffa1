// The runtime double: streams, events, capture and graphs.

#include "standin/runtime/runtime.h"

namespace gpurewind::standin {
namespace {

// "Not ready" is an answer, and does not become the last error.
cudaError_t Readiness(CUresult status) {
  Require(status == CUDA_SUCCESS || status == CUDA_ERROR_NOT_READY, status);
  return static_cast<cudaError_t>(status);
}

CUDA_KERNEL_NODE_PARAMS KernelNode(const cudaKernelNodeParams* given) {
  Require(given != nullptr, cudaErrorInvalidValue);
  const auto [function, grid, block, shared_bytes, arguments, extra] = *given;
  return {nullptr,
          grid.x,
          grid.y,
          grid.z,
          block.x,
          block.y,
          block.z,
          shared_bytes,
          arguments,
          extra,
          KernelFor(function),
          UseContext()};
}

}  // namespace

namespace api {

void StreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  Prepare();
  DRIVER(cuStreamCreateWithPriority, 5050)(stream, flags, priority);
}

void StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  Prepare();
  DRIVER(cuStreamCreate, 2000)(stream, flags);
}

void StreamCreate(cudaStream_t* stream) { StreamCreateWithFlags(stream, 0); }

void StreamDestroy(cudaStream_t stream) { DRIVER(cuStreamDestroy, 4000)(stream); }

void StreamGetPriority(cudaStream_t stream, int* priority) {
  Prepare();
  DRIVER(cuStreamGetPriority, 5050)(stream, priority);
}

void StreamGetFlags(cudaStream_t stream, unsigned* flags) {
  Prepare();
  DRIVER(cuStreamGetFlags, 5050)(stream, flags);
}

void StreamGetId(cudaStream_t stream, unsigned long long* id) {
  Prepare();
  DRIVER(cuStreamGetId, 12000)(stream, id);
}

void StreamGetDevice(cudaStream_t stream, int* device) {
  Prepare();
  DRIVER(cuStreamGetDevice, 12080)(stream, device);
}

cudaError_t StreamQuery(cudaStream_t stream) {
  Prepare();
  return Readiness(DRIVER(cuStreamQuery, 2000).Try(stream));
}

void StreamSynchronize(cudaStream_t stream) {
  Prepare();
  DRIVER(cuStreamSynchronize, 2000)(stream);
}

void StreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  Prepare();
  DRIVER(cuStreamWaitEvent, 3020)(stream, event, flags);
}

void StreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                       unsigned flags) {
  Prepare();
  DRIVER(cuStreamAddCallback, 5000)(stream, reinterpret_cast<CUstreamCallback>(callback), data,
                                    flags);
}

void LaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  Prepare();
  DRIVER(cuLaunchHostFunc, 10000)(stream, function, data);
}

void EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  Prepare();
  DRIVER(cuEventCreate, 2000)(event, flags);
}

void EventCreate(cudaEvent_t* event) { EventCreateWithFlags(event, 0); }

void EventDestroy(cudaEvent_t event) { DRIVER(cuEventDestroy, 4000)(event); }

void EventRecord(cudaEvent_t event, cudaStream_t stream) {
  Prepare();
  DRIVER(cuEventRecord, 2000)(event, stream);
}

void EventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  Prepare();
  DRIVER(cuEventRecordWithFlags, 11010)(event, stream, flags);
}

cudaError_t EventQuery(cudaEvent_t event) {
  return Readiness(DRIVER(cuEventQuery, 2000).Try(event));
}

void EventSynchronize(cudaEvent_t event) { DRIVER(cuEventSynchronize, 2000)(event); }

cudaError_t EventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Readiness(DRIVER(cuEventElapsedTime, 12080).Try(milliseconds, start, end));
}

void ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  StartDriver();
  DRIVER(cuThreadExchangeStreamCaptureMode, 10010)(As<CUstreamCaptureMode>(mode));
}

void StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Prepare();
  DRIVER(cuStreamBeginCapture, 10010)(stream, static_cast<CUstreamCaptureMode>(mode));
}

void StreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* after,
                               const cudaGraphEdgeData* edges, size_t count,
                               cudaStreamCaptureMode mode) {
  Prepare();
  DRIVER(cuStreamBeginCaptureToGraph, 12030)(stream, graph, after, As<const CUgraphEdgeData>(edges),
                                             count, static_cast<CUstreamCaptureMode>(mode));
}

void StreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  Prepare();
  DRIVER(cuStreamEndCapture, 10000)(stream, graph);
}

void StreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  Prepare();
  DRIVER(cuStreamIsCapturing, 10000)(stream, As<CUstreamCaptureStatus>(status));
}

void StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                          unsigned long long* id, cudaGraph_t* graph,
                          const cudaGraphNode_t** frontier, const cudaGraphEdgeData** edges,
                          size_t* count) {
  Prepare();
  DRIVER(cuStreamGetCaptureInfo, 12030)(stream, As<CUstreamCaptureStatus>(status),
                                        As<cuuint64_t>(id), graph, frontier,
                                        As<const CUgraphEdgeData*>(edges), count);
}

void GraphCreate(cudaGraph_t* graph, unsigned flags) {
  Prepare();
  DRIVER(cuGraphCreate, 10000)(graph, flags);
}

void GraphDestroy(cudaGraph_t graph) { DRIVER(cuGraphDestroy, 10000)(graph); }

void GraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                        const cudaGraphNode_t* dependencies, size_t count,
                        const cudaKernelNodeParams* parameters) {
  const CUDA_KERNEL_NODE_PARAMS kernel = KernelNode(parameters);
  DRIVER(cuGraphAddKernelNode, 12000)(node, graph, dependencies, count, &kernel);
}

void GraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                       const cudaGraphNode_t* dependencies, size_t count) {
  DRIVER(cuGraphAddEmptyNode, 10000)(node, graph, dependencies, count);
}

void GraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  DRIVER(cuGraphGetNodes, 10000)(graph, nodes, count);
}

void GraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  DRIVER(cuGraphNodeGetType, 10000)(node, As<CUgraphNodeType>(type));
}

void GraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* dependencies,
                              cudaGraphEdgeData* edges, size_t* count) {
  DRIVER(cuGraphNodeGetDependencies, 12030)(node, dependencies, As<CUgraphEdgeData>(edges), count);
}

void GraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                               unsigned long long flags) {
  Prepare();
  DRIVER(cuGraphInstantiateWithFlags, 11040)(executable, graph, flags);
}

void GraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  GraphInstantiateWithFlags(executable, graph, flags);
}

void GraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                     cudaGraphExecUpdateResultInfo* result) {
  DRIVER(cuGraphExecUpdate, 12000)(executable, graph, As<CUgraphExecUpdateResultInfo>(result));
}

void GraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                  const cudaKernelNodeParams* parameters) {
  const CUDA_KERNEL_NODE_PARAMS kernel = KernelNode(parameters);
  DRIVER(cuGraphExecKernelNodeSetParams, 12000)(executable, node, &kernel);
}

void GraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  Prepare();
  DRIVER(cuGraphUpload, 11010)(executable, stream);
}

void GraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  Prepare();
  DRIVER(cuGraphLaunch, 10000)(executable, stream);
}

void GraphExecDestroy(cudaGraphExec_t executable) { DRIVER(cuGraphExecDestroy, 10000)(executable); }

}  // namespace api
}  // namespace gpurewind::standin
