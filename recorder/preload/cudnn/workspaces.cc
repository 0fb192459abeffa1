// cuDNN's workspaces: the size that it asked for, the size that it got, and, when it refuses a
// call, the size that it asks for now.
#include <tuple>

#include "recorder/preload/cudnn/descriptors.h"
#include "recorder/preload/cudnn/rejections.h"

namespace gpurewind::recorder::preload {
namespace {

using schema::WorkspaceAction;
using schema::capture::BackendAction;
using schema::capture::CudnnDirection;

PER_PROCESS LockedMap<uint64_t> workspace_by_pack;

void Write(const CudnnCall& call, uint32_t name, WorkspaceAction action, uint64_t problem,
           int64_t bytes, cudnnStatus_t status) {
  call.thread().Write(schema::Workspace(Now(), problem, bytes, name, status, action));
}

int64_t Answer(cudnnStatus_t status, auto bytes) {
  return status == CUDNN_STATUS_SUCCESS ? static_cast<int64_t>(bytes) : kUnknownSize;
}

template <typename Argument>
uint64_t Identify(Argument argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    return ContentOf(argument);
  } else {
    return Word(argument);
  }
}

// A legacy size query. The first `identifying` arguments after the handle say what the problem is:
// for the optional ones that follow, callers pass one thing to the query and another to the call.
template <typename Function>
struct SizeQuery {
  template <typename... Problem>
  uint64_t ProblemOf(Problem... problem) const {
    uint64_t hash = HashBytes(symbol);
    int index = 0;
    ((hash = index++ < identifying ? Mix(hash, Identify(problem)) : hash), ...);
    return hash;
  }

  // Serves as the query's own handler.
  cudnnStatus_t operator()(CudnnCall& call, cudnnHandle_t /*handle*/, auto... rest) const {
    const size_t* answer = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
    const cudnnStatus_t status = call.Forward();
    Write(call, call.name(), WorkspaceAction::Queried, ProblemOf(rest...),
          Answer(status, answer != nullptr ? *answer : 0), status);
    return status;
  }

  // Runs a call that this query sizes.
  template <typename... Problem>
  cudnnStatus_t Supply(CudnnCall& call, size_t bytes, cudnnHandle_t handle,
                       Problem... problem) const {
    call.Begin();
    const cudnnStatus_t status = call.Forward();
    Write(call, call.name(), WorkspaceAction::Supplied, ProblemOf(problem...),
          static_cast<int64_t>(bytes), status);
    if (const auto query =
            status != CUDNN_STATUS_SUCCESS ? call.Sibling<Function>(symbol) : nullptr) {
      size_t wanted = 0;
      const cudnnStatus_t asked = query(handle, problem..., &wanted);
      Write(call, StaticText(symbol), WorkspaceAction::Requeried, ProblemOf(problem...),
            Answer(asked, wanted), asked);
    }
    return call.End(status);
  }

  const char* symbol;
  int identifying;
};

#define SIZE_QUERY(symbol, identifying) SizeQuery<decltype(&::symbol)>(#symbol, identifying)
constexpr auto kForward = SIZE_QUERY(cudnnGetConvolutionForwardWorkspaceSize, 5);
constexpr auto kBackwardData = SIZE_QUERY(cudnnGetConvolutionBackwardDataWorkspaceSize, 5);
constexpr auto kBackwardFilter = SIZE_QUERY(cudnnGetConvolutionBackwardFilterWorkspaceSize, 5);
constexpr auto kNormForward =
    SIZE_QUERY(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, 3);
constexpr auto kNormBackward = SIZE_QUERY(cudnnGetBatchNormalizationBackwardExWorkspaceSize, 3);
constexpr auto kNormReserve = SIZE_QUERY(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, 4);

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;
using Activation = cudnnActivationDescriptor_t;
using Sequences = cudnnRNNDataDescriptor_t;
using Data = const void*;

// A ranking of algorithms answers the size query for each.
template <const auto& kQuery>
cudnnStatus_t Rank(CudnnCall& call, cudnnHandle_t /*handle*/, auto first, auto second,
                   Convolution convolution, auto result, int /*wanted*/, const int* count,
                   const auto* choices) {
  const cudnnStatus_t status = call.Forward();
  for (int i = 0; status == CUDNN_STATUS_SUCCESS && i < *count; ++i) {
    const auto& choice = choices[i];
    if (choice.status != CUDNN_STATUS_SUCCESS) continue;
    const uint64_t problem = kQuery.ProblemOf(
        first, second, ContentOf(convolution, choice.mathType), result, choice.algo);
    Write(call, call.name(), WorkspaceAction::Queried, problem, Answer(status, choice.memory),
          status);
  }
  return status;
}

// The same, by trying each on the data that follows each descriptor.
template <const auto& kQuery>
cudnnStatus_t RankByTrial(CudnnCall& call, cudnnHandle_t handle, auto first, Data, auto second,
                          Data, Convolution convolution, auto result, Data, int wanted,
                          const int* count, const auto* choices, Data, size_t) {
  call.Begin();
  return call.End(
      Rank<kQuery>(call, handle, first, second, convolution, result, wanted, count, choices));
}

cudnnStatus_t Convolve(CudnnCall& call, cudnnHandle_t handle, Data, Tensor x, Data, Filter w, Data,
                       Convolution convolution, cudnnConvolutionFwdAlgo_t algorithm, Data,
                       size_t bytes, auto... rest) {
  const Tensor y = std::get<sizeof...(rest) - 2>(std::tuple(rest...));
  const cudnnStatus_t status =
      kForward.Supply(call, bytes, handle, x, w, convolution, y, algorithm);
  if (status == CUDNN_STATUS_SUCCESS) return status;
  NoteRejectedConvolution(call, status, CudnnDirection::Forward, x, w, convolution, y, algorithm,
                          bytes);
  return status;
}

cudnnStatus_t ConvolveBackToData(CudnnCall& call, cudnnHandle_t handle, Data, Filter w, Data,
                                 Tensor dy, Data, Convolution convolution,
                                 cudnnConvolutionBwdDataAlgo_t algorithm, Data, size_t bytes, Data,
                                 Tensor dx, Data) {
  const cudnnStatus_t status =
      kBackwardData.Supply(call, bytes, handle, w, dy, convolution, dx, algorithm);
  if (status == CUDNN_STATUS_SUCCESS) return status;
  NoteRejectedConvolution(call, status, CudnnDirection::BackwardData, dx, w, convolution, dy,
                          algorithm, bytes);
  return status;
}

cudnnStatus_t ConvolveBackToFilter(CudnnCall& call, cudnnHandle_t handle, Data, Tensor x, Data,
                                   Tensor dy, Data, Convolution convolution,
                                   cudnnConvolutionBwdFilterAlgo_t algorithm, Data, size_t bytes,
                                   Data, Filter dw, Data) {
  const cudnnStatus_t status =
      kBackwardFilter.Supply(call, bytes, handle, x, dy, convolution, dw, algorithm);
  if (status == CUDNN_STATUS_SUCCESS) return status;
  NoteRejectedConvolution(call, status, CudnnDirection::BackwardFilter, x, dw, convolution, dy,
                          algorithm, bytes);
  return status;
}

cudnnStatus_t Normalize(CudnnCall& call, cudnnHandle_t handle, cudnnBatchNormMode_t mode,
                        cudnnBatchNormOps_t operations, Data, Data, Tensor x, Data, Tensor z, Data,
                        Tensor y, Data, Tensor scale, Data, Data, double, Data, Data, double, Data,
                        Data, Activation activation, Data, size_t bytes, Data, size_t) {
  return kNormForward.Supply(call, bytes, handle, mode, operations, x, z, y, scale, activation);
}

cudnnStatus_t NormalizeBack(CudnnCall& call, cudnnHandle_t handle, cudnnBatchNormMode_t mode,
                            cudnnBatchNormOps_t operations, Data, Data, Data, Data, Tensor x, Data,
                            Tensor y, Data, Tensor dy, Data, Tensor dz, Data, Tensor dx, Data,
                            Tensor scale, Data, Data, Data, Data, double, Data, Data,
                            Activation activation, Data, size_t bytes, Data, size_t) {
  return kNormBackward.Supply(call, bytes, handle, mode, operations, x, y, dy, dz, dx, scale,
                              activation);
}

// The recurrent network's query has two answers, so it does not fit SizeQuery.
cudnnStatus_t QueryRecurrent(CudnnCall& call, cudnnHandle_t /*handle*/,
                             cudnnRNNDescriptor_t network, cudnnForwardMode_t mode, Sequences x,
                             const size_t* bytes, const size_t* /*reserve_bytes*/) {
  const cudnnStatus_t status = call.Forward();
  Write(call, call.name(), WorkspaceAction::Queried, HashOf(network, mode, x),
        bytes != nullptr ? Answer(status, *bytes) : kUnknownSize, status);
  return status;
}

cudnnStatus_t RunRecurrent(CudnnCall& call, cudnnHandle_t handle, cudnnRNNDescriptor_t network,
                           cudnnForwardMode_t mode, Data, Sequences x, auto... rest) {
  constexpr char kQuery[] = "cudnnGetRNNTempSpaceSizes";
  const size_t bytes = std::get<sizeof...(rest) - 4>(std::tuple(rest...));
  const uint64_t problem = HashOf(network, mode, x);
  call.Begin();
  const cudnnStatus_t status = call.Forward();
  Write(call, call.name(), WorkspaceAction::Supplied, problem, static_cast<int64_t>(bytes), status);
  if (status == CUDNN_STATUS_SUCCESS) return call.End(status);
  if (const auto query = call.Sibling<decltype(&cudnnGetRNNTempSpaceSizes)>(kQuery)) {
    size_t wanted = 0;
    size_t reserve = 0;
    const cudnnStatus_t asked = query(handle, network, mode, x, &wanted, &reserve);
    Write(call, Text(kQuery), WorkspaceAction::Requeried, problem, Answer(asked, wanted), asked);
  }
  return call.End(status);
}

cudnnStatus_t RecurBackToData(CudnnCall& call, cudnnHandle_t handle, cudnnRNNDescriptor_t network,
                              Data lengths, Sequences, Data, Data, Sequences x, auto... rest) {
  return RunRecurrent(call, handle, network, CUDNN_FWD_MODE_TRAINING, lengths, x, rest...);
}

cudnnStatus_t RecurBackToWeights(CudnnCall& call, cudnnHandle_t handle,
                                 cudnnRNNDescriptor_t network, cudnnWgradMode_t, auto... rest) {
  return RunRecurrent(call, handle, network, CUDNN_FWD_MODE_TRAINING, rest...);
}

cudnnStatus_t GetAttribute(CudnnCall& call, cudnnBackendDescriptor_t descriptor,
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                           int64_t wanted, const int64_t* /*count*/, const void* values) {
  const cudnnStatus_t status = call.Forward();
  if (status == CUDNN_STATUS_SUCCESS) {
    NoteBackendCall(BackendAction::Get, descriptor, name, type, wanted, values);
  }
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && wanted > 0 && values != nullptr) {
    Write(call, call.name(), WorkspaceAction::Queried, Word(descriptor),
          Answer(status, *static_cast<const int64_t*>(values)), status);
  }
  return status;
}

cudnnStatus_t SetAttribute(CudnnCall& call, cudnnBackendDescriptor_t descriptor,
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                           int64_t count, const void* values) {
  const cudnnStatus_t status = call.Forward();
  if (status == CUDNN_STATUS_SUCCESS) {
    NoteBackendCall(BackendAction::Set, descriptor, name, type, count, values);
  }
  if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE && status == CUDNN_STATUS_SUCCESS && count > 0) {
    workspace_by_pack.Set(Word(descriptor), Word(*static_cast<void* const*>(values)));
  }
  return status;
}

cudnnStatus_t DestroyDescriptor(CudnnCall& call, cudnnBackendDescriptor_t descriptor) {
  workspace_by_pack.Take(Word(descriptor));
  return call.Forward();
}

// The graph API passes a workspace with no size. It is known if the thread has just allocated it.
int64_t SuppliedBytes(const Thread& thread, cudnnBackendDescriptor_t pack) {
  const uint64_t address = workspace_by_pack.Find(Word(pack)).value_or(0);
  if (address == 0) return 0;
  return address == thread.requested_address ? thread.requested_bytes : kUnknownSize;
}

cudnnStatus_t Execute(CudnnCall& call, cudnnHandle_t /*handle*/, cudnnBackendDescriptor_t plan,
                      cudnnBackendDescriptor_t pack, auto... /*graph*/) {
  constexpr char kQuery[] = "cudnnBackendGetAttribute";
  const int64_t bytes = SuppliedBytes(call.thread(), pack);
  call.Begin();
  const cudnnStatus_t status = call.Forward();
  Write(call, call.name(), WorkspaceAction::Supplied, Word(plan), bytes, status);
  if (status == CUDNN_STATUS_SUCCESS) return call.End(status);
  NoteRejectedPlan(status, plan, pack, bytes);
  if (const auto query = call.Sibling<decltype(&cudnnBackendGetAttribute)>(kQuery)) {
    int64_t wanted = 0;
    int64_t count = 0;
    const cudnnStatus_t asked =
        query(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &wanted);
    Write(call, Text(kQuery), WorkspaceAction::Requeried, Word(plan), Answer(asked, wanted), asked);
  }
  return call.End(status);
}

}  // namespace

GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionForwardWorkspaceSize, kForward)
GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionBackwardDataWorkspaceSize, kBackwardData)
GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionBackwardFilterWorkspaceSize, kBackwardFilter)
GPUREWIND_CUDNN_HOOK(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, kNormForward)
GPUREWIND_CUDNN_HOOK(cudnnGetBatchNormalizationBackwardExWorkspaceSize, kNormBackward)
GPUREWIND_CUDNN_HOOK(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, kNormReserve)
GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionForwardAlgorithm_v7, Rank<kForward>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionForwardAlgorithm, Rank<kForward>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionForwardAlgorithmEx, RankByTrial<kForward>)
GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionBackwardDataAlgorithm_v7, Rank<kBackwardData>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionBackwardDataAlgorithm, Rank<kBackwardData>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionBackwardDataAlgorithmEx, RankByTrial<kBackwardData>)
GPUREWIND_CUDNN_HOOK(cudnnGetConvolutionBackwardFilterAlgorithm_v7, Rank<kBackwardFilter>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionBackwardFilterAlgorithm, Rank<kBackwardFilter>)
GPUREWIND_CUDNN_HOOK(cudnnFindConvolutionBackwardFilterAlgorithmEx, RankByTrial<kBackwardFilter>)
GPUREWIND_CUDNN_HOOK(cudnnGetRNNTempSpaceSizes, QueryRecurrent)
GPUREWIND_CUDNN_HOOK(cudnnConvolutionForward, Convolve)
GPUREWIND_CUDNN_HOOK(cudnnConvolutionBiasActivationForward, Convolve)
GPUREWIND_CUDNN_HOOK(cudnnConvolutionBackwardData, ConvolveBackToData)
GPUREWIND_CUDNN_HOOK(cudnnConvolutionBackwardFilter, ConvolveBackToFilter)
GPUREWIND_CUDNN_HOOK(cudnnBatchNormalizationForwardTrainingEx, Normalize)
GPUREWIND_CUDNN_HOOK(cudnnBatchNormalizationBackwardEx, NormalizeBack)
GPUREWIND_CUDNN_HOOK(cudnnRNNForward, RunRecurrent)
GPUREWIND_CUDNN_HOOK(cudnnRNNBackwardData_v8, RecurBackToData)
GPUREWIND_CUDNN_HOOK(cudnnRNNBackwardWeights_v8, RecurBackToWeights)
GPUREWIND_CUDNN_HOOK(cudnnBackendGetAttribute, GetAttribute)
GPUREWIND_CUDNN_HOOK(cudnnBackendSetAttribute, SetAttribute)
GPUREWIND_CUDNN_HOOK(cudnnBackendDestroyDescriptor, DestroyDescriptor)
GPUREWIND_CUDNN_HOOK(cudnnBackendExecute, Execute)
GPUREWIND_CUDNN_HOOK(cudnnBackendPopulateCudaGraph, Execute)

}  // namespace gpurewind::recorder::preload
