// Graphs: their nodes as of instantiation, each later change, and the host data of each launch.
#pragma once

#include "recorder/preload/capture/store.h"
#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload::capture {

void AttachGraph(const DriverCall& call, CUgraphExec executable, CUgraph graph,
                 stored::GraphAction action);

void Instantiate(DriverCall& call, const CUgraphExec* executable, CUgraph graph, auto... /*rest*/) {
  AttachGraph(call, *executable, graph, stored::GraphAction::Instantiate);
}

void UpdateGraph(DriverCall& call, CUgraphExec executable, CUgraph graph, auto... /*result*/) {
  AttachGraph(call, executable, graph, stored::GraphAction::Update);
}

void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_KERNEL_NODE_PARAMS_v1* kernel);
void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_KERNEL_NODE_PARAMS* kernel);
void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
             CUcontext context);
void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context);
void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, CUgraph child);
void SetNode(DriverCall& call, CUgraphExec executable, CUgraphNode node,
             const CUgraphNodeParams* parameters);
void EnableNode(DriverCall& call, CUgraphExec executable, CUgraphNode node, unsigned is_enabled);
void DestroyGraph(DriverCall& call, CUgraphExec executable);

// The whole handler, because what a graph uploads must be read before it runs.
CUresult LaunchGraph(DriverCall& call, CUgraphExec executable, CUstream stream);

}  // namespace gpurewind::recorder::preload::capture
