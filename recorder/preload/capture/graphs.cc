#include "recorder/preload/capture/graphs.h"

#include "recorder/preload/capture/copies.h"
#include "recorder/preload/capture/kernels.h"
#include "recorder/preload/driver/launches.h"

namespace gpurewind::recorder::preload::capture {
namespace {

using stored::GraphAction;

constexpr CUlaunchAttributeID kNodeAttributes[] = {
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, CU_LAUNCH_ATTRIBUTE_PRIORITY};

// A node that copies to or from the host.
struct Transfer {
  stored::Copy copy;
  CUgraphNode node;  // as the job names it: an update brings nodes with other handles
  size_t place;      // among the graph's transfers
  bool is_enabled = true;
  Transfer* next = nullptr;
};

// A job may not use one executable graph from two threads at once, so its list needs no lock.
PER_PROCESS LockedMap<Transfer*> transfers_by_graph;

void FreeAll(Transfer* list) {
  while (list != nullptr) std::free(std::exchange(list, list->next));
}

// Writes the commands that follow one GraphEvent.
class GraphWriter {
 public:
  GraphWriter(const DriverCall& call, CUgraphExec handle, GraphAction action,
              CUgraphNode subject = nullptr)
      : time_(call.start()), device_(DeviceOf(call.context())), handle_(handle) {
    Attach(time_, stored::GraphEvent(Word(handle), Word(subject), action));
    const bool switches = action == GraphAction::EnableNode || action == GraphAction::DisableNode;
    for (Transfer* rest = transfers_by_graph.Take(Word(handle)).value_or(nullptr);
         rest != nullptr;) {
      Transfer* transfer = std::exchange(rest, rest->next);
      // Reading host memory that the graph no longer uses could end the job, so when in doubt a
      // transfer is dropped.
      const bool is_meant =
          subject == nullptr || transfer->node == subject || transfer->node == nullptr;
      if (is_meant && switches) {
        transfer->is_enabled = action == GraphAction::EnableNode && transfer->node != nullptr;
      }
      const bool is_replaced = is_meant && !switches;
      if (is_replaced) next_place_ = std::min(next_place_, transfer->place);
      transfer->next = std::exchange(is_replaced ? replaced_ : transfers_, transfer);
    }
    is_update_ = action == GraphAction::Update;
    if (subject == nullptr) next_place_ = 0;
    if (action == GraphAction::Instantiate) FreeAll(std::exchange(replaced_, nullptr));
  }
  GraphWriter(const GraphWriter&) = delete;
  ~GraphWriter() {
    // The update has other transfers than the graph had, so their places do not tell their nodes.
    if (is_update_ && (replaced_ != nullptr || has_unmatched_)) {
      for (Transfer* each = transfers_; each != nullptr; each = each->next) each->node = nullptr;
    }
    FreeAll(replaced_);
    transfers_by_graph.Set(Word(handle_), transfers_);
  }

  // The nodes of a child graph all go by the handle of the `outer` node that holds it.
  void AddGraph(CUgraph graph, CUgraphNode outer) {
    size_t node_count = 0;
    size_t edge_count = 0;
    if (Driver().GraphGetNodes(graph, nullptr, &node_count) != CUDA_SUCCESS ||
        Driver().GraphGetEdges(graph, nullptr, nullptr, nullptr, &edge_count) != CUDA_SUCCESS) {
      return AttachOmission(time_, outer, "the driver could not list the graph's nodes");
    }
    const Buffer<CUgraphNode> nodes(node_count);
    const Buffer<CUgraphNode> from(edge_count);
    const Buffer<CUgraphNode> to(edge_count);
    const Buffer<CUgraphEdgeData> kinds(edge_count);
    if (!nodes.ok() || !from.ok() || !to.ok() || !kinds.ok() || node_count == 0) return;
    Driver().GraphGetNodes(graph, nodes.data(), &node_count);
    if (edge_count > 0) {
      Driver().GraphGetEdges(graph, from.data(), to.data(), kinds.data(), &edge_count);
    }
    InOrder(nodes.span(), from.span(), to.span(),
            [&](CUgraphNode node) { AddNode(node, outer != nullptr ? outer : node); });
  }

  // `node` is asked for its attributes, and `label` names it in the trace.
  void AddKernel(CUgraphNode node, CUgraphNode label, const CUDA_KERNEL_NODE_PARAMS& kernel) {
    CUlaunchAttribute attributes[std::size(kNodeAttributes)] = {};
    size_t count = 0;
    for (const CUlaunchAttributeID id : kNodeAttributes) {
      CUlaunchAttribute attribute{.id = id};
      // Each of these is unset if its first word is 0.
      if (node != nullptr &&
          Driver().GraphKernelNodeGetAttribute(node, id, &attribute.value) == 0 &&
          attribute.value.cooperative != 0) {
        attributes[count++] = attribute;
      }
    }
    AttachLaunch(time_, label, kernel, {attributes, count});
  }

  void AddCopy(CUgraphNode label, const CUDA_MEMCPY3D& parameters) {
    const std::optional<stored::Copy> copy = Describe(label, parameters);
    if (!copy) return AttachOmission(time_, label, "it copies a CUDA array");
    Attach(time_, *copy);
    auto* transfer = IsUpload(*copy) || IsDownload(*copy) ? NewForever<Transfer>() : nullptr;
    if (transfer == nullptr) return;
    *transfer = {*copy, label, next_place_++, true, std::exchange(transfers_, transfer)};
    Transfer** link = &replaced_;
    while (*link != nullptr && (*link)->place != transfer->place) link = &(*link)->next;
    has_unmatched_ |= *link == nullptr;
    if (*link == nullptr) return;
    if (is_update_) transfer->node = (*link)->node;
    transfer->is_enabled = (*link)->is_enabled;
    std::free(std::exchange(*link, (*link)->next));
  }

  void AddFill(CUgraphNode label, const auto& fill) {
    Attach(time_, stored::Fill(Word(label), fill.dst, fill.pitch, fill.width, fill.height,
                               fill.value, fill.elementSize));
  }

 private:
  // Visits each node after those that it depends on. Equal graphs are visited alike.
  template <typename Visitor>
  static void InOrder(std::span<CUgraphNode> nodes, std::span<CUgraphNode> from,
                      std::span<CUgraphNode> to, Visitor&& visit) {
    using Pair = std::pair<uint64_t, size_t>;
    const Buffer<Pair> places(nodes.size());
    const Buffer<Pair> edges(from.size());
    const Buffer<size_t> awaited(nodes.size());
    const Buffer<size_t> ready(nodes.size());
    if (!places.ok() || !edges.ok() || !awaited.ok() || !ready.ok()) return;
    for (size_t i = 0; i < nodes.size(); ++i) places[i] = {Word(nodes[i]), i};
    std::ranges::sort(places.span());
    const auto place = [&](CUgraphNode node) {
      const auto found = std::ranges::lower_bound(places.span(), Pair(Word(node), 0));
      return found != places.span().end() ? found->second : 0;
    };
    for (size_t i = 0; i < from.size(); ++i) {
      edges[i] = {place(from[i]), place(to[i])};
      ++awaited[edges[i].second];
    }
    std::ranges::sort(edges.span());
    size_t ready_count = 0;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (awaited[i] == 0) ready[ready_count++] = i;
    }
    for (size_t next = 0; next < ready_count; ++next) {
      visit(nodes[ready[next]]);
      for (const Pair& edge :
           std::ranges::equal_range(edges.span(), ready[next], {}, &Pair::first)) {
        if (--awaited[edge.second] == 0) ready[ready_count++] = edge.second;
      }
    }
  }

  void AddNode(CUgraphNode node, CUgraphNode label) {
    if (!TryAddNode(node, label)) AttachOmission(time_, label, "a node's type is not supported");
  }

  bool TryAddNode(CUgraphNode node, CUgraphNode label) {
    CUgraphNodeType type{};
    if (Driver().GraphNodeGetType(node, &type) != CUDA_SUCCESS) return false;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
      CUDA_KERNEL_NODE_PARAMS kernel{};
      if (Driver().GraphKernelNodeGetParams(node, &kernel) != CUDA_SUCCESS) return false;
      AddKernel(node, label, kernel);
    } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
      CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                         .dstMemoryType = CU_MEMORYTYPE_ARRAY};
      if (Driver().GraphMemcpyNodeGetParams(node, &copy) != CUDA_SUCCESS) return false;
      AddCopy(label, copy);
    } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
      CUDA_MEMSET_NODE_PARAMS fill{};
      if (Driver().GraphMemsetNodeGetParams(node, &fill) != CUDA_SUCCESS) return false;
      AddFill(label, fill);
    } else if (type == CU_GRAPH_NODE_TYPE_GRAPH) {
      CUgraph child = nullptr;
      if (Driver().GraphChildGraphNodeGetGraph(node, &child) != CUDA_SUCCESS) return false;
      AddGraph(child, label);
    } else if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
      CUDA_MEM_ALLOC_NODE_PARAMS memory{};
      if (Driver().GraphMemAllocNodeGetParams(node, &memory) != CUDA_SUCCESS) return false;
      Attach(time_, stored::Mapping(memory.dptr, memory.bytesize, device_, true));
    } else if (type == CU_GRAPH_NODE_TYPE_HOST) {
      AttachOmission(time_, label, "a host function in it may change what it uploads");
    } else {
      return type == CU_GRAPH_NODE_TYPE_EMPTY || type == CU_GRAPH_NODE_TYPE_MEM_FREE ||
             type == CU_GRAPH_NODE_TYPE_EVENT_RECORD;
    }
    return true;
  }

  Time time_;
  int16_t device_;
  CUgraphExec handle_;
  Transfer* transfers_ = nullptr;
  Transfer* replaced_ = nullptr;  // whose nodes and states the new ones take over
  size_t next_place_ = SIZE_MAX / 2;
  bool is_update_ = false;
  bool has_unmatched_ = false;
};

void ReadPayloads(CUgraphExec handle, const Stream& stream, uint64_t launch, bool uploads) {
  for (const Transfer* transfer = transfers_by_graph.Find(Word(handle)).value_or(nullptr);
       transfer != nullptr; transfer = transfer->next) {
    if (transfer->is_enabled && IsUpload(transfer->copy) == uploads) {
      ReadPayloadOnStream(stream.handle, transfer->copy, launch);
    }
  }
}

}  // namespace

void AttachGraph(const DriverCall& call, CUgraphExec executable, CUgraph graph,
                 GraphAction action) {
  GraphWriter(call, executable, action).AddGraph(graph, nullptr);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  CUDA_KERNEL_NODE_PARAMS newer{};
  std::ranges::copy(BytesOf(kernel), reinterpret_cast<char*>(&newer));
  SetNode(call, executable, node, &newer);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_KERNEL_NODE_PARAMS* kernel) {
  GraphWriter(call, executable, GraphAction::ReplaceNode, node).AddKernel(node, node, *kernel);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
             CUcontext /*context*/) {
  GraphWriter(call, executable, GraphAction::ReplaceNode, node).AddCopy(node, *copy);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext /*context*/) {
  GraphWriter(call, executable, GraphAction::ReplaceNode, node).AddFill(node, *fill);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, CUgraph child) {
  GraphWriter(call, executable, GraphAction::ReplaceNode, node).AddGraph(child, node);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUgraphNodeParams* parameters) {
  switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      const auto kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS>(parameters->kernel);
      return SetNode(call, executable, node, &kernel);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return SetNode(call, executable, node, &parameters->memcpy.copyParams, nullptr);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return GraphWriter(call, executable, GraphAction::ReplaceNode, node)
          .AddFill(node, parameters->memset);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return SetNode(call, executable, node, parameters->graph.graph);
    default:
      return;
  }
}

void EnableNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, unsigned is_enabled) {
  const GraphWriter event(
      call, executable, is_enabled != 0 ? GraphAction::EnableNode : GraphAction::DisableNode, node);
}

void DestroyGraph(DriverCall& /*call*/, CUgraphExec executable) {
  FreeAll(transfers_by_graph.Take(Word(executable)).value_or(nullptr));
}

CUresult LaunchGraph(DriverCall& call, CUgraphExec executable, CUstream stream) {
  if (!IsOn() || call.On(stream).stream() == nullptr || call.is_captured()) {
    return preload::LaunchGraph(call, executable, stream);
  }
  const uint64_t launch = NextId();
  ReadPayloads(executable, *call.stream(), launch, true);
  const CUresult status = preload::LaunchGraph(call, executable, stream);
  if (status != CUDA_SUCCESS) return status;
  Attach(call.start(), stored::GraphEvent(Word(executable), launch, GraphAction::Launch));
  AttachSite(call);
  ReadPayloads(executable, *call.stream(), launch, false);
  return status;
}

}  // namespace gpurewind::recorder::preload::capture
