// cuDNN's workspaces: the size that it asked for, the size that it got, and, when it refuses a
// call, the size that it asks for now.
#include <cudnn.h>

#include <tuple>

#include "recorder/preload/library_call.h"

namespace gpurewind::preload {
namespace {

using schema::WorkspaceAction;
using CudnnCall = LibraryCall<cudnnStatus_t>;

struct CudnnLayer : LibraryLayer<cudnnStatus_t, false> {
  static constexpr cudnnStatus_t kMissing = CUDNN_STATUS_NOT_INITIALIZED;
  // libcudnn is a shim that looks the same names up in libcudnn_graph and its like.
  static bool IsOwner(std::string_view file_name) { return file_name.starts_with("libcudnn"); }
};

PER_PROCESS LockedMap<uint64_t> workspace_by_pack;

void Write(const CudnnCall& call, uint32_t name, WorkspaceAction action, uint64_t problem,
           int64_t bytes, cudnnStatus_t status) {
  call.thread().Write(schema::Workspace(Now(), problem, bytes, name, status, action));
}

int64_t Answer(cudnnStatus_t status, auto bytes) {
  return status == CUDNN_STATUS_SUCCESS ? static_cast<int64_t>(bytes) : kUnknownSize;
}

// A legacy size query. Its arguments between the handle and the answer identify the problem.
template <typename Function>
struct SizeQuery {
  template <typename... Problem>
  uint64_t ProblemOf(Problem... problem) const {
    return HashOf(HashBytes(symbol), problem...);
  }

  // Serves as the query's own handler.
  template <typename... Arguments>
  cudnnStatus_t operator()(CudnnCall& call, cudnnHandle_t /*handle*/, Arguments... rest) const {
    const std::tuple arguments(rest...);
    const size_t* answer = std::get<sizeof...(rest) - 1>(arguments);
    const uint64_t problem = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return ProblemOf(std::get<kIndex>(arguments)...);
    }(std::make_index_sequence<sizeof...(rest) - 1>());
    const cudnnStatus_t status = call.Forward();
    Write(call, call.name(), WorkspaceAction::Queried, problem,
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
};

#define SIZE_QUERY(symbol) SizeQuery<decltype(&::symbol)>(#symbol)
constexpr auto kForward = SIZE_QUERY(cudnnGetConvolutionForwardWorkspaceSize);
constexpr auto kBackwardData = SIZE_QUERY(cudnnGetConvolutionBackwardDataWorkspaceSize);
constexpr auto kBackwardFilter = SIZE_QUERY(cudnnGetConvolutionBackwardFilterWorkspaceSize);
constexpr auto kNormForward = SIZE_QUERY(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize);
constexpr auto kNormBackward = SIZE_QUERY(cudnnGetBatchNormalizationBackwardExWorkspaceSize);
constexpr auto kNormReserve = SIZE_QUERY(cudnnGetBatchNormalizationTrainingExReserveSpaceSize);

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;
using Activation = cudnnActivationDescriptor_t;
using Sequences = cudnnRNNDataDescriptor_t;
using Data = const void*;

cudnnStatus_t Convolve(CudnnCall& call, cudnnHandle_t handle, Data, Tensor x, Data, Filter w, Data,
                       Convolution convolution, cudnnConvolutionFwdAlgo_t algorithm, Data,
                       size_t bytes, auto... rest) {
  const Tensor y = std::get<sizeof...(rest) - 2>(std::tuple(rest...));
  return kForward.Supply(call, bytes, handle, x, w, convolution, y, algorithm);
}

cudnnStatus_t ConvolveBackToData(CudnnCall& call, cudnnHandle_t handle, Data, Filter w, Data,
                                 Tensor dy, Data, Convolution convolution,
                                 cudnnConvolutionBwdDataAlgo_t algorithm, Data, size_t bytes, Data,
                                 Tensor dx, Data) {
  return kBackwardData.Supply(call, bytes, handle, w, dy, convolution, dx, algorithm);
}

cudnnStatus_t ConvolveBackToFilter(CudnnCall& call, cudnnHandle_t handle, Data, Tensor x, Data,
                                   Tensor dy, Data, Convolution convolution,
                                   cudnnConvolutionBwdFilterAlgo_t algorithm, Data, size_t bytes,
                                   Data, Filter dw, Data) {
  return kBackwardFilter.Supply(call, bytes, handle, x, dy, convolution, dw, algorithm);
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
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t /*type*/,
                           int64_t wanted, const int64_t* /*count*/, const void* values) {
  const cudnnStatus_t status = call.Forward();
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && wanted > 0 && values != nullptr) {
    Write(call, call.name(), WorkspaceAction::Queried, Word(descriptor),
          Answer(status, *static_cast<const int64_t*>(values)), status);
  }
  return status;
}

cudnnStatus_t SetAttribute(CudnnCall& call, cudnnBackendDescriptor_t descriptor,
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t /*type*/,
                           int64_t count, const void* values) {
  const cudnnStatus_t status = call.Forward();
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

#define CALL(symbol, handler) GPUREWIND_HOOK(symbol, decltype(&::symbol), CudnnLayer, handler)
CALL(cudnnGetConvolutionForwardWorkspaceSize, kForward)
CALL(cudnnGetConvolutionBackwardDataWorkspaceSize, kBackwardData)
CALL(cudnnGetConvolutionBackwardFilterWorkspaceSize, kBackwardFilter)
CALL(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, kNormForward)
CALL(cudnnGetBatchNormalizationBackwardExWorkspaceSize, kNormBackward)
CALL(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, kNormReserve)
CALL(cudnnGetRNNTempSpaceSizes, QueryRecurrent)
CALL(cudnnConvolutionForward, Convolve)
CALL(cudnnConvolutionBiasActivationForward, Convolve)
CALL(cudnnConvolutionBackwardData, ConvolveBackToData)
CALL(cudnnConvolutionBackwardFilter, ConvolveBackToFilter)
CALL(cudnnBatchNormalizationForwardTrainingEx, Normalize)
CALL(cudnnBatchNormalizationBackwardEx, NormalizeBack)
CALL(cudnnRNNForward, RunRecurrent)
CALL(cudnnRNNBackwardData_v8, RecurBackToData)
CALL(cudnnRNNBackwardWeights_v8, RecurBackToWeights)
CALL(cudnnBackendGetAttribute, GetAttribute)
CALL(cudnnBackendSetAttribute, SetAttribute)
CALL(cudnnBackendDestroyDescriptor, DestroyDescriptor)
CALL(cudnnBackendExecute, Execute)
CALL(cudnnBackendPopulateCudaGraph, Execute)

}  // namespace gpurewind::preload
