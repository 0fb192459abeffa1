// Instantiating, updating and launching graphs. A launch runs the nodes one after another.

#include <algorithm>

#include "standin/driver/graph.h"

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

Step& StepFor(CUgraphExec executable, CUgraphNode node) {
  std::vector<Step>& steps = Executables::Get(executable)->steps;
  const auto found = std::ranges::find(steps, node, &Step::origin);
  RequireValid(found != steps.end());
  return *found;
}

}  // namespace

namespace api {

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

void GraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode* node,
                     CUgraphExecUpdateResult* result) {
  CUgraphExecUpdateResultInfo info = {CU_GRAPH_EXEC_UPDATE_ERROR};
  const auto tell = [&] {
    SetIfAsked(node, info.errorNode);
    SetIfAsked(result, info.result);
  };
  try {
    GraphExecUpdate_v2(executable, graph, &info);
  } catch (const Failure&) {
    tell();
    throw;
  }
  tell();
}

void GraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                     const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Replace(StepFor(executable, node).node, KernelCommand(Out(parameters), nullptr));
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

void GraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node,
                            CUgraphNodeParams* parameters) {
  if (Out(parameters).type == CU_GRAPH_NODE_TYPE_GRAPH) {
    return GraphExecChildGraphNodeSetParams(executable, node, parameters->graph.graph);
  }
  Replace(StepFor(executable, node).node, NodeCommand(*parameters));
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
