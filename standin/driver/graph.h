#pragma once

// Graphs, and their capture from streams.

#include <variant>

#include "standin/driver/kernels.h"

namespace gpurewind::standin {

struct Graph;
using GraphPtr = std::shared_ptr<Graph>;

// Device memory that belongs to a graph, and is freed with the last copy of its node.
struct GraphAllocation {
  ~GraphAllocation();
  CUdeviceptr address = 0;
  size_t bytes = 0;
};

// What a call asks of a stream, whether that is then queued or captured.
struct Command {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  Work work;
  std::variant<std::monostate, std::shared_ptr<KernelLaunch>, CUDA_MEMCPY3D,
               CUDA_MEMSET_NODE_PARAMS, CUDA_HOST_NODE_PARAMS, std::shared_ptr<Event>, GraphPtr,
               std::shared_ptr<GraphAllocation>, CUdeviceptr>
      parameters;
};

struct Node {
  Command command;
  Graph* graph = nullptr;
  uint32_t index = 0;
  std::vector<CUgraphNode> dependencies;
};

using Nodes = Handles<Node, CUgraphNode, CUDA_ERROR_INVALID_VALUE>;
using Graphs = Handles<Graph, CUgraph, CUDA_ERROR_INVALID_VALUE>;

struct Graph {
  ~Graph();
  CUgraphNode Add(Command command, std::vector<CUgraphNode> dependencies);

  std::vector<CUgraphNode> nodes;
};

struct Capture {
  uint64_t id = 0;
  CUgraph graph = nullptr;
  bool owns_graph = true;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uint64_t thread = 0;
  std::vector<StreamPtr> streams;  // the origin first; empty once it has ended
  bool invalidated = false;
};

// capture.cc
// Launches the command, or adds it to the stream's capture and returns null.
OperationPtr Submit(Stream& stream, Command command);
// Whether work for this stream is captured. Throws if the stream can take none.
bool Capturing(Stream& stream);
[[noreturn]] void BreakCapture(Capture& capture, CUresult error);
void RefuseIfCapturing(const Stream& stream);
// For the calls that the documentation of cuThreadExchangeStreamCaptureMode calls unsafe.
void RefuseIfUnsafeForCapture();
void JoinCapture(const StreamPtr& stream, const Event& event);

// graphs.cc
Command NodeCommand(const CUgraphNodeParams& node);
// A node keeps its type.
void Replace(Node& node, Command command);

// launches.cc and copies.cc
Command KernelCommand(const CUDA_KERNEL_NODE_PARAMS& parameters, Context* context);
Command HostCommand(const CUDA_HOST_NODE_PARAMS& parameters);
Command CopyCommand(const CUDA_MEMCPY3D& parameters);
Command MemsetCommand(const CUDA_MEMSET_NODE_PARAMS& parameters);

}  // namespace gpurewind::standin
