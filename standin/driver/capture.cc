// Stream capture, with the documented ways to break it.

#include <algorithm>

#include "standin/driver/graph.h"

namespace gpurewind::standin {
namespace {

struct OpenCaptures : std::vector<std::shared_ptr<Capture>> {};

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// The capture that work on the legacy stream would have to wait for, if any.
Capture* CaptureBehindLegacy(const Stream& stream) {
  if (The<OpenCaptures>().empty() || &stream != stream.context->legacy_stream.get()) return nullptr;
  for (const StreamPtr& other : stream.context->streams) {
    if (other->blocking() && other->capture) return other->capture.get();
  }
  return nullptr;
}

// Whether the origin comes after all work of the other streams.
bool Joined(const Capture& capture) {
  std::set<CUgraphNode> before;
  std::vector<CUgraphNode> unvisited = capture.streams[0]->capture_frontier;
  while (!unvisited.empty()) {
    CUgraphNode node = unvisited.back();
    unvisited.pop_back();
    if (!before.insert(node).second) continue;
    for (CUgraphNode dependency : Nodes::Get(node)->dependencies) unvisited.push_back(dependency);
  }
  return std::ranges::all_of(capture.streams, [&](const StreamPtr& stream) {
    return std::ranges::all_of(stream->capture_frontier,
                               [&](CUgraphNode node) { return before.contains(node); });
  });
}

void Begin(CUstream handle, CUgraph graph, std::vector<CUgraphNode> frontier,
           CUstreamCaptureMode mode) {
  static uint64_t next_id = 1;
  const StreamPtr stream = GetStream(handle);
  RequireValid(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  Require(stream != stream->context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Require(stream->capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture = std::make_shared<Capture>(Capture{
      next_id++, graph ? graph : Graphs::Add(), graph == nullptr, mode, ThreadSerial(), {stream}});
  stream->capture_frontier = std::move(frontier);
  The<OpenCaptures>().push_back(stream->capture);
}

void ExtendFrontier(Stream& stream, std::span<const CUgraphNode> nodes) {
  for (CUgraphNode node : nodes) {
    if (std::ranges::count(stream.capture_frontier, node) == 0) {
      stream.capture_frontier.push_back(node);
    }
  }
}

}  // namespace

Graph::~Graph() {
  for (CUgraphNode node : nodes) Nodes::Forget(node);
}

CUgraphNode Graph::Add(Command command, std::vector<CUgraphNode> dependencies) {
  for (CUgraphNode dependency : dependencies) RequireValid(Nodes::Get(dependency)->graph == this);
  const auto index = static_cast<uint32_t>(nodes.size());
  return nodes.emplace_back(Nodes::Add(
      std::make_shared<Node>(Node{std::move(command), this, index, std::move(dependencies)})));
}

void BreakCapture(Capture& capture, CUresult error) {
  capture.invalidated = true;
  throw Failure{error};
}

bool Capturing(Stream& stream) {
  if (Capture* other = CaptureBehindLegacy(stream)) {
    BreakCapture(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (stream.capture == nullptr) return false;
  Require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return true;
}

OperationPtr Submit(Stream& stream, Command command) {
  if (!Capturing(stream)) return Launch(stream, std::move(command.work));
  stream.capture_frontier = {
      Graphs::Get(stream.capture->graph)->Add(std::move(command), stream.capture_frontier)};
  return nullptr;
}

void RefuseIfCapturing(const Stream& stream) {
  if (stream.capture) BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void RefuseIfUnsafeForCapture() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : The<OpenCaptures>()) {
    const bool refused = capture->thread == ThreadSerial()
                             ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (refused) BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void JoinCapture(const StreamPtr& stream, const Event& event) {
  Capture& capture = *event.capture;
  RequireValid(!capture.streams.empty());
  if (stream == stream->context->legacy_stream) {
    BreakCapture(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (stream->capture == nullptr) {
    stream->capture = event.capture;
    capture.streams.push_back(stream);
  } else if (stream->capture != event.capture) {
    BreakCapture(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  ExtendFrontier(*stream, event.capture_frontier);
}

namespace api {

void StreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  Begin(stream, nullptr, {}, mode);
}

void StreamBeginCapture(CUstream stream) {
  Begin(stream, nullptr, {}, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

void StreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* dependencies,
                               const CUgraphEdgeData*, size_t count, CUstreamCaptureMode mode) {
  Graphs::Get(graph);
  Begin(stream, graph, {dependencies, dependencies + count}, mode);
}

void StreamEndCapture(CUstream handle, CUgraph* graph) {
  const StreamPtr origin = GetStream(handle);
  const std::shared_ptr<Capture> capture = origin->capture;
  SetIfAsked(graph, nullptr);
  Require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (capture->streams[0] != origin) BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  Require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == ThreadSerial(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

  CUresult status = Joined(*capture) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  if (capture->invalidated) status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  for (const StreamPtr& stream : capture->streams) {
    stream->capture = nullptr;
    stream->capture_frontier.clear();
  }
  capture->streams.clear();
  std::erase(The<OpenCaptures>(), capture);
  if (status != CUDA_SUCCESS && capture->owns_graph) Graphs::Remove(capture->graph);
  Require(status == CUDA_SUCCESS, status);
  SetIfAsked(graph, capture->graph);
}

void StreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                             CUgraph* graph, const CUgraphNode** frontier,
                             const CUgraphEdgeData** edges, size_t* count) {
  const StreamPtr stream = GetStream(handle);
  Require(CaptureBehindLegacy(*stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  Out(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream->capture == nullptr) return;
  *status = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  SetIfAsked(id, stream->capture->id);
  SetIfAsked(graph, stream->capture->graph);
  SetIfAsked(frontier, stream->capture_frontier.data());
  SetIfAsked(count, stream->capture_frontier.size());
  // Every edge is of the default kind.
  auto& plain_edges = The<std::deque<std::vector<CUgraphEdgeData>>>();
  if (plain_edges.empty() || plain_edges.back().size() < stream->capture_frontier.size()) {
    plain_edges.emplace_back(2 * stream->capture_frontier.size());
  }
  SetIfAsked(edges, plain_edges.back().data());
}

void StreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                             CUgraph* graph, const CUgraphNode** frontier, size_t* count) {
  StreamGetCaptureInfo_v3(stream, status, id, graph, frontier, nullptr, count);
}

void StreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  StreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

void StreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  StreamGetCaptureInfo(stream, status, nullptr);
}

void StreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes, size_t count,
                                     unsigned flags) {
  const StreamPtr stream = GetStream(handle);
  Require(Capturing(*stream), CUDA_ERROR_ILLEGAL_STATE);
  const std::vector<CUgraphNode> given(nodes, nodes + count);
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->capture_frontier.clear();
  ExtendFrontier(*stream, given);
}

void StreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData*,
                                        size_t count, unsigned flags) {
  StreamUpdateCaptureDependencies(stream, nodes, count, flags);
}

void ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  RequireValid(Out(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, thread_mode);
}

}  // namespace api
}  // namespace gpurewind::standin
