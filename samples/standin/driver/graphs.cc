// Building, inspecting, updating and launching graphs. A launch runs the nodes one after another.

#include <algorithm>

#include "samples/standin/driver/graph.h"

namespace gpurewind::standin {
namespace {

struct Step {
  CUgraphNode origin;
  Node node;
  std::vector<uint32_t> dependency_indices;
  std::vector<Step> children;
  bool enabled = true;
};

struct Executable {
  uint32_t id;
  unsigned long long flags;
  std::vector<Step> steps;  // in an order that respects the edges
  OperationPtr last_launch;
};

using Executables = Handles<Executable, CUgraphExec, CUDA_ERROR_INVALID_VALUE>;

template <typename T>
const T& ParametersOf(CUgraphNode handle) {
  return Out(std::get_if<T>(&Nodes::Get(handle)->command.parameters));
}

std::vector<Step> Steps(const Graph& graph) {
  std::vector<Step> steps;
  std::vector<bool> placed(graph.nodes.size());
  while (steps.size() < graph.nodes.size()) {
    const size_t before = steps.size();
    for (CUgraphNode handle : graph.nodes) {
      const Node& node = *Nodes::Get(handle);
      if (placed[node.index]) continue;
      Step step = {handle, node};
      for (CUgraphNode other : node.dependencies) {
        step.dependency_indices.push_back(Nodes::Get(other)->index);
      }
      if (!std::ranges::all_of(step.dependency_indices, [&](uint32_t i) { return placed[i]; }))
        continue;
      if (const auto* child = std::get_if<GraphPtr>(&node.command.parameters)) {
        step.children = Steps(**child);
      }
      placed[node.index] = true;
      steps.push_back(std::move(step));
    }
    RequireValid(steps.size() > before);  // or there is a cycle
  }
  return steps;
}

void Issue(const std::vector<Step>& steps, uint32_t graph_id, Stream& stream) {
  for (const Step& step : steps) {
    const Command& command = step.node.command;
    if (!step.enabled) continue;
    if (command.type == CU_GRAPH_NODE_TYPE_GRAPH) {
      Issue(step.children, graph_id, stream);
    } else if (command.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
      Record(*std::get<std::shared_ptr<Event>>(command.parameters), stream);
    } else if (command.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT) {
      WaitForEvent(stream, *std::get<std::shared_ptr<Event>>(command.parameters));
    } else {
      Work work = command.work;
      work.activity.graph_id = graph_id;
      work.activity.graph_node_id = uint64_t{graph_id} << 32 | step.node.index;
      Enqueue(stream, std::move(work));
    }
  }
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

void Replace(Node& node, Command command) {
  RequireValid(node.command.type == command.type);
  node.command = std::move(command);
}

Step& StepFor(CUgraphExec executable, CUgraphNode node) {
  std::vector<Step>& steps = Executables::Get(executable)->steps;
  const auto found = std::ranges::find(steps, node, &Step::origin);
  RequireValid(found != steps.end());
  return *found;
}

// The convention of every listing call: a null array asks for the count alone.
void List(const std::vector<CUgraphNode>& nodes, CUgraphNode* out, size_t* count) {
  for (size_t i = 0; out != nullptr && i < Out(count); ++i) {
    out[i] = i < nodes.size() ? nodes[i] : nullptr;
  }
  Out(count) = out != nullptr ? std::min(*count, nodes.size()) : nodes.size();
}

}  // namespace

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

void GraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  static uint32_t next_id = 1;
  CurrentContext();
  RequireValid(executable != nullptr);
  *executable = Executables::Add(
      std::make_shared<Executable>(Executable{next_id++, flags, Steps(*Graphs::Get(graph))}));
}

void GraphInstantiate_v2(CUgraphExec* executable, CUgraph graph, CUgraphNode*, char*, size_t) {
  GraphInstantiateWithFlags(executable, graph, 0);
}

void GraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  Out(parameters).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  parameters->hErrNode_out = nullptr;
  GraphInstantiateWithFlags(executable, graph, parameters->flags);
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void GraphExecGetFlags(CUgraphExec executable, cuuint64_t* flags) {
  Out(flags) = Executables::Get(executable)->flags;
}

// Only parameters may change.
void GraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  std::vector<Step>& steps = Executables::Get(executable)->steps;
  std::vector<Step> updated = Steps(*Graphs::Get(graph));
  Out(info) = {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  Require(updated.size() == steps.size(), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  for (size_t i = 0; i < steps.size(); ++i) {
    info->errorNode = updated[i].origin;
    const bool same_type = updated[i].node.command.type == steps[i].node.command.type;
    if (!same_type) info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    Require(same_type && updated[i].dependency_indices == steps[i].dependency_indices,
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    updated[i].origin = steps[i].origin;
    updated[i].enabled = steps[i].enabled;
  }
  steps = std::move(updated);
  *info = {CU_GRAPH_EXEC_UPDATE_SUCCESS};
}

void GraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                     const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Replace(StepFor(executable, node).node, KernelNode(parameters));
}

void GraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                  const CUDA_MEMCPY3D* parameters, CUcontext) {
  Replace(StepFor(executable, node).node, CopyCommand(Out(parameters)));
}

void GraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                  const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext) {
  Replace(StepFor(executable, node).node, MemsetCommand(Out(parameters)));
}

void GraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
  Step& step = StepFor(executable, node);
  std::vector<Step> children = Steps(*Graphs::Get(child));
  RequireValid(step.node.command.type == CU_GRAPH_NODE_TYPE_GRAPH &&
               children.size() == step.children.size());
  step.children = std::move(children);
}

void GraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  StepFor(executable, node).enabled = enabled != 0;
}

void GraphUpload(CUgraphExec executable, CUstream stream) {
  Executables::Get(executable);
  GetStream(stream);
}

// It takes one slot of the launch queue, and follows the same graph's previous launch.
void GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  const auto executable = Executables::Get(handle);
  const StreamPtr stream = GetStream(stream_handle);
  RefuseIfCapturing(*stream);
  Capturing(*stream);
  WaitForQueueSlot(*stream);
  Enqueue(*stream, {}, executable->last_launch);
  Issue(executable->steps, executable->id, *stream);
  // The last step keeps the graph's memory alive until the launch is over.
  executable->last_launch = Enqueue(*stream, {.effect = [executable] { return CUDA_SUCCESS; }});
  stream->launch_queue.push_back(executable->last_launch);
  Count(stream->context->device, Counter::kGraphLaunches);
}

void GraphExecDestroy(CUgraphExec executable) { Executables::Remove(executable); }

}  // namespace api
}  // namespace gpurewind::standin
