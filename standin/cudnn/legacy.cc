// The cuDNN double: the legacy API for convolutions and batch normalisation.

#include <algorithm>
#include <numeric>
#include <utility>

#include "standin/cudnn/library.h"

namespace gpurewind::standin {
namespace {

// Convolution and activation descriptors hold nothing that affects time or memory here.
struct Options {};

struct Window {
  std::vector<int> padding;
  std::vector<int> strides;
  std::vector<int> dilations;
  cudnnConvolutionMode_t mode = CUDNN_CONVOLUTION;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

using Tensors = Handles<Tensor, cudnnTensorDescriptor_t, CUDNN_STATUS_BAD_PARAM>;
using Filters = Handles<Tensor, cudnnFilterDescriptor_t, CUDNN_STATUS_BAD_PARAM>;
using Windows = Handles<Window, cudnnConvolutionDescriptor_t, CUDNN_STATUS_BAD_PARAM>;
using Activations = Handles<Options, cudnnActivationDescriptor_t, CUDNN_STATUS_BAD_PARAM>;
using TensorHandle = cudnnTensorDescriptor_t;
using FilterHandle = cudnnFilterDescriptor_t;
using WindowHandle = cudnnConvolutionDescriptor_t;

Tensor Shaped(cudnnDataType_t type, std::span<const int> dimensions) {
  for (int size : dimensions) Require(size > 0, CUDNN_STATUS_BAD_PARAM);
  return {type, {dimensions.begin(), dimensions.end()}};
}

template <typename Number>
void CopyOut(const std::vector<Number>& values, int room, int* out) {
  for (int i = 0; i < room && std::cmp_less(i, values.size()); ++i) {
    out[i] = static_cast<int>(values[i]);
  }
}

Convolution Describe(Convolution::Direction direction, TensorHandle x, FilterHandle filter,
                     WindowHandle window, TensorHandle y) {
  Windows::Get(window);
  return {direction, *Tensors::Get(x), *Filters::Get(filter), *Tensors::Get(y)};
}

// Algorithm 0 needs no workspace. Forward FFT tiling takes a share of the memory that is free when
// it is asked, so its answer can be out of date by the time of the call.
size_t WorkspaceFor(const Convolution& convolution, int algorithm) {
  const size_t usual = convolution.WorkspaceBytes();
  if (convolution.direction == Convolution::kForward &&
      algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING) {
    size_t free = 0;
    DRIVER(cuMemGetInfo, 3020)(&free, nullptr);
    return std::clamp(free / 4, usual, 64 * usual);
  }
  return algorithm == 0 ? 0 : usual;
}

void Run(cudnnHandle_t handle, const Convolution& convolution, int algorithm, const void* workspace,
         size_t bytes) {
  RequireWorkspace(workspace, bytes, WorkspaceFor(convolution, algorithm));
  convolution.Run(handle);
}

template <typename Choice>
void Recommend(const Convolution& convolution, int room, int* count, Choice* choices) {
  Require(room > 0 && count != nullptr && choices != nullptr, CUDNN_STATUS_BAD_PARAM);
  *count = std::min(room, 2);
  for (int i = 0; i < *count; ++i) {
    choices[i] = {static_cast<decltype(Choice::algo)>(1 - i), CUDNN_STATUS_SUCCESS,
                  static_cast<float>(convolution.Duration()) / 1e6F,
                  WorkspaceFor(convolution, 1 - i), CUDNN_DETERMINISTIC};
  }
}

// Partial sums, for each channel.
size_t NormalisationWorkspace(TensorHandle x) {
  const auto tensor = Tensors::Get(x);
  Require(tensor->dimensions.size() >= 2, CUDNN_STATUS_BAD_PARAM);
  return 256 * tensor->dimensions[1];
}

void Normalise(cudnnHandle_t handle, const char* kernel, TensorHandle x, int passes) {
  Execute(handle, kernel, TimeFor(passes * Tensors::Get(x)->bytes(), kDeviceBytesPerNanosecond));
}

}  // namespace

namespace api {

void CreateTensorDescriptor(TensorHandle* tensor) { *tensor = Tensors::Add(); }
void CreateFilterDescriptor(FilterHandle* filter) { *filter = Filters::Add(); }
void CreateConvolutionDescriptor(WindowHandle* window) { *window = Windows::Add(); }
void CreateActivationDescriptor(cudnnActivationDescriptor_t* activation) {
  *activation = Activations::Add();
}

void DestroyTensorDescriptor(TensorHandle tensor) { Tensors::Remove(tensor); }
void DestroyFilterDescriptor(FilterHandle filter) { Filters::Remove(filter); }
void DestroyConvolutionDescriptor(WindowHandle window) { Windows::Remove(window); }
void DestroyActivationDescriptor(cudnnActivationDescriptor_t activation) {
  Activations::Remove(activation);
}

void SetTensorNdDescriptor(TensorHandle tensor, cudnnDataType_t type, int rank,
                           const int dimensions[], const int[]) {
  Require(rank > 0 && rank <= CUDNN_DIM_MAX, CUDNN_STATUS_BAD_PARAM);
  *Tensors::Get(tensor) = Shaped(type, std::span(dimensions, rank));
}

void SetTensor4dDescriptor(TensorHandle tensor, cudnnTensorFormat_t, cudnnDataType_t type, int n,
                           int c, int h, int w) {
  *Tensors::Get(tensor) = Shaped(type, std::array{n, c, h, w});
}

void SetFilterNdDescriptor(FilterHandle filter, cudnnDataType_t type, cudnnTensorFormat_t, int rank,
                           const int dimensions[]) {
  Require(rank > 0 && rank <= CUDNN_DIM_MAX, CUDNN_STATUS_BAD_PARAM);
  *Filters::Get(filter) = Shaped(type, std::span(dimensions, rank));
}

void SetFilter4dDescriptor(FilterHandle filter, cudnnDataType_t type, cudnnTensorFormat_t, int k,
                           int c, int h, int w) {
  *Filters::Get(filter) = Shaped(type, std::array{k, c, h, w});
}

void SetConvolutionNdDescriptor(WindowHandle handle, int rank, const int padding[],
                                const int strides[], const int dilations[],
                                cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  Require(rank > 0 && rank <= CUDNN_DIM_MAX - 2, CUDNN_STATUS_BAD_PARAM);
  Window& window = *Windows::Get(handle);
  window.padding.assign(padding, padding + rank);
  window.strides.assign(strides, strides + rank);
  window.dilations.assign(dilations, dilations + rank);
  window.mode = mode;
  window.type = type;
}

void SetConvolution2dDescriptor(WindowHandle window, int pad_h, int pad_w, int stride_h,
                                int stride_w, int dilation_h, int dilation_w,
                                cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  const int values[][2] = {{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}};
  SetConvolutionNdDescriptor(window, 2, values[0], values[1], values[2], mode, type);
}

void SetConvolutionGroupCount(WindowHandle window, int groups) {
  Windows::Get(window)->groups = groups;
}

void SetConvolutionMathType(WindowHandle window, cudnnMathType_t math) {
  Windows::Get(window)->math = math;
}

// Layouts are not kept, so every tensor reads back as packed.
void GetTensorNdDescriptor(TensorHandle handle, int room, cudnnDataType_t* type, int* rank,
                           int dimensions[], int strides[]) {
  const Tensor& tensor = *Tensors::Get(handle);
  std::vector<int64_t> packed(tensor.dimensions.size());
  std::exclusive_scan(tensor.dimensions.rbegin(), tensor.dimensions.rend(), packed.rbegin(),
                      int64_t{1}, std::multiplies());
  *type = tensor.type;
  *rank = static_cast<int>(packed.size());
  CopyOut(tensor.dimensions, room, dimensions);
  CopyOut(packed, room, strides);
}

void GetFilterNdDescriptor(FilterHandle handle, int room, cudnnDataType_t* type,
                           cudnnTensorFormat_t* format, int* rank, int dimensions[]) {
  const Tensor& filter = *Filters::Get(handle);
  *type = filter.type;
  *format = CUDNN_TENSOR_NCHW;
  *rank = static_cast<int>(filter.dimensions.size());
  CopyOut(filter.dimensions, room, dimensions);
}

void GetConvolutionNdDescriptor(WindowHandle handle, int room, int* rank, int padding[],
                                int strides[], int dilations[], cudnnConvolutionMode_t* mode,
                                cudnnDataType_t* type) {
  const Window& window = *Windows::Get(handle);
  *rank = static_cast<int>(window.padding.size());
  CopyOut(window.padding, room, padding);
  CopyOut(window.strides, room, strides);
  CopyOut(window.dilations, room, dilations);
  *mode = window.mode;
  *type = window.type;
}

void GetConvolutionGroupCount(WindowHandle window, int* groups) {
  *groups = Windows::Get(window)->groups;
}

void GetConvolutionMathType(WindowHandle window, cudnnMathType_t* math) {
  *math = Windows::Get(window)->math;
}

void SetActivationDescriptor(cudnnActivationDescriptor_t activation, cudnnActivationMode_t,
                             cudnnNanPropagation_t, double) {
  Activations::Get(activation);
}

void GetConvolutionForwardAlgorithm_v7(cudnnHandle_t, TensorHandle x, FilterHandle filter,
                                       WindowHandle window, TensorHandle y, int room, int* count,
                                       cudnnConvolutionFwdAlgoPerf_t* choices) {
  Recommend(Describe(Convolution::kForward, x, filter, window, y), room, count, choices);
}

void GetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, FilterHandle filter, TensorHandle y,
                                            WindowHandle window, TensorHandle x, int room,
                                            int* count,
                                            cudnnConvolutionBwdDataAlgoPerf_t* choices) {
  Recommend(Describe(Convolution::kBackwardData, x, filter, window, y), room, count, choices);
}

void GetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, TensorHandle x, TensorHandle y,
                                              WindowHandle window, FilterHandle filter, int room,
                                              int* count,
                                              cudnnConvolutionBwdFilterAlgoPerf_t* choices) {
  Recommend(Describe(Convolution::kBackwardFilter, x, filter, window, y), room, count, choices);
}

void GetConvolutionForwardWorkspaceSize(cudnnHandle_t, TensorHandle x, FilterHandle filter,
                                        WindowHandle window, TensorHandle y,
                                        cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  *bytes = WorkspaceFor(Describe(Convolution::kForward, x, filter, window, y), algorithm);
}

void GetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, FilterHandle filter, TensorHandle y,
                                             WindowHandle window, TensorHandle x,
                                             cudnnConvolutionBwdDataAlgo_t algorithm,
                                             size_t* bytes) {
  *bytes = WorkspaceFor(Describe(Convolution::kBackwardData, x, filter, window, y), algorithm);
}

void GetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, TensorHandle x, TensorHandle y,
                                               WindowHandle window, FilterHandle filter,
                                               cudnnConvolutionBwdFilterAlgo_t algorithm,
                                               size_t* bytes) {
  *bytes = WorkspaceFor(Describe(Convolution::kBackwardFilter, x, filter, window, y), algorithm);
}

void ConvolutionForward(cudnnHandle_t handle, const void*, TensorHandle x, const void*,
                        FilterHandle filter, const void*, WindowHandle window,
                        cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes,
                        const void*, TensorHandle y, void*) {
  Run(handle, Describe(Convolution::kForward, x, filter, window, y), algorithm, workspace, bytes);
}

void ConvolutionBackwardData(cudnnHandle_t handle, const void*, FilterHandle filter, const void*,
                             TensorHandle y, const void*, WindowHandle window,
                             cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t bytes,
                             const void*, TensorHandle x, void*) {
  Run(handle, Describe(Convolution::kBackwardData, x, filter, window, y), algorithm, workspace,
      bytes);
}

void ConvolutionBackwardFilter(cudnnHandle_t handle, const void*, TensorHandle x, const void*,
                               TensorHandle y, const void*, WindowHandle window,
                               cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                               size_t bytes, const void*, FilterHandle filter, void*) {
  Run(handle, Describe(Convolution::kBackwardFilter, x, filter, window, y), algorithm, workspace,
      bytes);
}

void GetBatchNormalizationForwardTrainingExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                         cudnnBatchNormOps_t, TensorHandle x,
                                                         TensorHandle, TensorHandle, TensorHandle,
                                                         cudnnActivationDescriptor_t,
                                                         size_t* bytes) {
  *bytes = NormalisationWorkspace(x);
}

void GetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                  cudnnBatchNormOps_t, TensorHandle x, TensorHandle,
                                                  TensorHandle, TensorHandle, TensorHandle,
                                                  TensorHandle, cudnnActivationDescriptor_t,
                                                  size_t* bytes) {
  *bytes = NormalisationWorkspace(x);
}

// One bit for each element, if there is an activation to undo.
void GetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                     cudnnBatchNormOps_t operations,
                                                     cudnnActivationDescriptor_t, TensorHandle x,
                                                     size_t* bytes) {
  *bytes = operations == CUDNN_BATCHNORM_OPS_BN ? 0 : RoundUp(Tensors::Get(x)->elements(), 8) / 8;
}

void BatchNormalizationForwardInference(cudnnHandle_t handle, cudnnBatchNormMode_t, const void*,
                                        const void*, TensorHandle x, const void*, TensorHandle,
                                        void*, TensorHandle, const void*, const void*, const void*,
                                        const void*, double) {
  Normalise(handle, "standin_cudnn_bn_inference", x, 2);
}

void BatchNormalizationForwardTrainingEx(cudnnHandle_t handle, cudnnBatchNormMode_t,
                                         cudnnBatchNormOps_t, const void*, const void*,
                                         TensorHandle x, const void*, TensorHandle, const void*,
                                         TensorHandle, void*, TensorHandle, const void*,
                                         const void*, double, void*, void*, double, void*, void*,
                                         cudnnActivationDescriptor_t, void* workspace, size_t bytes,
                                         void*, size_t) {
  RequireWorkspace(workspace, bytes, NormalisationWorkspace(x));
  Normalise(handle, "standin_cudnn_bn_forward", x, 3);
}

void BatchNormalizationBackwardEx(cudnnHandle_t handle, cudnnBatchNormMode_t, cudnnBatchNormOps_t,
                                  const void*, const void*, const void*, const void*,
                                  TensorHandle x, const void*, TensorHandle, const void*,
                                  TensorHandle, const void*, TensorHandle, void*, TensorHandle,
                                  void*, TensorHandle, const void*, const void*, void*, void*,
                                  double, const void*, const void*, cudnnActivationDescriptor_t,
                                  void* workspace, size_t bytes, void*, size_t) {
  RequireWorkspace(workspace, bytes, NormalisationWorkspace(x));
  Normalise(handle, "standin_cudnn_bn_backward", x, 5);
}

}  // namespace api
}  // namespace gpurewind::standin
