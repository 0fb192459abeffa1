// Building and inspecting graphs.

#include <algorithm>
#include <bit>

#include "standin/driver/graph.h"

namespace gpurewind::standin {
namespace {

template <typename T>
const T& ParametersOf(CUgraphNode handle) {
  return Out(std::get_if<T>(&Nodes::Get(handle)->command.parameters));
}

GraphPtr Clone(const Graph& original) {
  auto clone = std::make_shared<Graph>();
  for (CUgraphNode node : original.nodes) clone->Add(Nodes::Get(node)->command, {});
  for (size_t i = 0; i < original.nodes.size(); ++i) {
    for (CUgraphNode dependency : Nodes::Get(original.nodes[i])->dependencies) {
      Nodes::Get(clone->nodes[i])
          ->dependencies.push_back(clone->nodes[Nodes::Get(dependency)->index]);
    }
  }
  return clone;
}

Command ChildCommand(CUgraph child) {
  GraphPtr clone = Clone(*Graphs::Get(child));
  Graphs::Add(clone);
  return {CU_GRAPH_NODE_TYPE_GRAPH, {}, std::move(clone)};
}

Command KernelNode(const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return KernelCommand(Out(parameters), nullptr);
}

Command KernelNode(const CUDA_KERNEL_NODE_PARAMS_v1* old) {
  CUDA_KERNEL_NODE_PARAMS parameters = {};
  std::copy_n(reinterpret_cast<const char*>(&Out(old)), sizeof *old,
              reinterpret_cast<char*>(&parameters));
  return KernelNode(&parameters);
}

void AddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count,
             Command command) {
  RequireValid(node != nullptr && (count == 0 || dependencies != nullptr));
  *node = Graphs::Get(graph)->Add(std::move(command), {dependencies, dependencies + count});
}

// The convention of every listing call: a null array asks for the count alone.
void List(const std::vector<CUgraphNode>& nodes, CUgraphNode* out, size_t* count) {
  for (size_t i = 0; out != nullptr && i < Out(count); ++i) {
    out[i] = i < nodes.size() ? nodes[i] : nullptr;
  }
  Out(count) = out != nullptr ? std::min(*count, nodes.size()) : nodes.size();
}

}  // namespace

Command NodeCommand(const CUgraphNodeParams& node) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return KernelCommand(std::bit_cast<CUDA_KERNEL_NODE_PARAMS>(node.kernel), nullptr);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return CopyCommand(node.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return MemsetCommand({node.memset.dst, node.memset.pitch, node.memset.value,
                            node.memset.elementSize, node.memset.width, node.memset.height});
    case CU_GRAPH_NODE_TYPE_HOST:
      return HostCommand({node.host.fn, node.host.userData});
    case CU_GRAPH_NODE_TYPE_GRAPH:
      if (node.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)
        return ChildCommand(node.graph.graph);
      return {node.type, {}, Graphs::Get(node.graph.graph)};
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return {node.type, {}, Events::Get(node.eventWait.event)};
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return {node.type, {}, Events::Get(node.eventRecord.event)};
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return {};
    default:
      throw Failure{Unimplemented("adding this type of graph node", CUDA_ERROR_NOT_SUPPORTED)};
  }
}

void Replace(Node& node, Command command) {
  RequireValid(node.command.type == command.type);
  node.command = std::move(command);
}

namespace api {

void GraphCreate(CUgraph* graph, unsigned flags) {
  RequireValid(graph != nullptr && flags == 0);
  *graph = Graphs::Add();
}

void GraphClone(CUgraph* clone, CUgraph original) {
  Out(clone) = Graphs::Add(Clone(*Graphs::Get(original)));
}

void GraphDestroy(CUgraph graph) { Graphs::Remove(graph); }

void GraphAddKernelNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                           const CUDA_KERNEL_NODE_PARAMS* parameters) {
  AddNode(node, graph, after, count, KernelNode(parameters));
}

void GraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        const CUDA_KERNEL_NODE_PARAMS_v1* parameters) {
  AddNode(node, graph, after, count, KernelNode(parameters));
}

void GraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        const CUDA_MEMCPY3D* parameters, CUcontext) {
  AddNode(node, graph, after, count, CopyCommand(Out(parameters)));
}

void GraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext) {
  AddNode(node, graph, after, count, MemsetCommand(Out(parameters)));
}

void GraphAddHostNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                      const CUDA_HOST_NODE_PARAMS* parameters) {
  AddNode(node, graph, after, count, HostCommand(Out(parameters)));
}

void GraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                            size_t count, CUgraph child) {
  AddNode(node, graph, after, count, ChildCommand(child));
}

void GraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count) {
  AddNode(node, graph, after, count, {});
}

void GraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                  CUgraphNodeParams* parameters) {
  AddNode(node, graph, after, count, NodeCommand(Out(parameters)));
}

void GraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                     const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  GraphAddNode(node, graph, after, count, parameters);
}

void GraphNodeSetParams(CUgraphNode node, CUgraphNodeParams* parameters) {
  Replace(*Nodes::Get(node), NodeCommand(Out(parameters)));
}

void GraphAddDependencies(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                          size_t count) {
  const GraphPtr graph = Graphs::Get(handle);
  for (size_t i = 0; i < count; ++i) {
    Node& later = *Nodes::Get(to[i]);
    RequireValid(later.graph == graph.get() && Nodes::Get(from[i])->graph == graph.get() &&
                 std::ranges::count(later.dependencies, from[i]) == 0);
    later.dependencies.push_back(from[i]);
  }
}

void GraphAddDependencies_v2(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                             const CUgraphEdgeData*, size_t count) {
  GraphAddDependencies(graph, from, to, count);
}

void GraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  List(Graphs::Get(graph)->nodes, nodes, count);
}

void GraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  std::vector<CUgraphNode> roots = Graphs::Get(graph)->nodes;
  std::erase_if(roots, [](CUgraphNode node) { return !Nodes::Get(node)->dependencies.empty(); });
  List(roots, nodes, count);
}

void GraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  std::vector<CUgraphNode> earlier;
  std::vector<CUgraphNode> later;
  for (CUgraphNode node : Graphs::Get(graph)->nodes) {
    for (CUgraphNode dependency : Nodes::Get(node)->dependencies) earlier.push_back(dependency);
    later.resize(earlier.size(), node);
  }
  size_t room = Out(count);
  List(earlier, from, &room);
  List(later, to, count);
}

void GraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges,
                      size_t* count) {
  GraphGetEdges(graph, from, to, count);
  if (edges != nullptr) std::fill_n(edges, *count, CUgraphEdgeData{});
}

void GraphNodeGetDependencies(CUgraphNode node, CUgraphNode* dependencies, size_t* count) {
  List(Nodes::Get(node)->dependencies, dependencies, count);
}

void GraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* dependencies,
                                 CUgraphEdgeData* edges, size_t* count) {
  GraphNodeGetDependencies(node, dependencies, count);
  if (edges != nullptr) std::fill_n(edges, *count, CUgraphEdgeData{});
}

void GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  Out(type) = Nodes::Get(node)->command.type;
}

void GraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  Out(parameters) = ParametersOf<std::shared_ptr<KernelLaunch>>(node)->parameters;
}

void GraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* old) {
  const auto& parameters = ParametersOf<std::shared_ptr<KernelLaunch>>(node)->parameters;
  std::copy_n(reinterpret_cast<const char*>(&parameters), sizeof *old,
              reinterpret_cast<char*>(&Out(old)));
}

void GraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* parameters) {
  Out(parameters) = ParametersOf<CUDA_MEMCPY3D>(node);
}

void GraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* parameters) {
  Out(parameters) = ParametersOf<CUDA_MEMSET_NODE_PARAMS>(node);
}

void GraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS* parameters) {
  Out(parameters) = ParametersOf<CUDA_HOST_NODE_PARAMS>(node);
}

void GraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* graph) {
  Out(graph) = reinterpret_cast<CUgraph>(ParametersOf<GraphPtr>(node).get());
}

void GraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  const GraphAllocation& allocation = *ParametersOf<std::shared_ptr<GraphAllocation>>(node);
  Out(parameters) = {.bytesize = allocation.bytes, .dptr = allocation.address};
}

void GraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) {
  Out(address) = ParametersOf<CUdeviceptr>(node);
}

void GraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Replace(*Nodes::Get(node), KernelNode(parameters));
}

}  // namespace api
}  // namespace gpurewind::standin
