// Jobs that give cuDNN less workspace than it wants, on 8x16x64x64 floats and a 16x16x1x1 filter.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cudnn.h>

#include <vector>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

void* Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, bytes));
  return reinterpret_cast<void*>(address);
}

class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type) {
    OK(cudnnBackendCreateDescriptor(type, &descriptor_));
  }

  template <typename T>
  Builder& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
               const std::vector<T>& values) {
    OK(cudnnBackendSetAttribute(descriptor_, name, type, std::ssize(values), values.data()));
    return *this;
  }
  Builder& Part(cudnnBackendAttributeName_t name, Descriptor part) {
    return Set<Descriptor>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part});
  }

  Descriptor Unfinished() const { return descriptor_; }
  Descriptor Finish() const {
    OK(cudnnBackendFinalize(descriptor_));
    return descriptor_;
  }

 private:
  Descriptor descriptor_ = nullptr;
};

Descriptor Tensor(int64_t id, const std::vector<int64_t>& dimensions) {
  return Builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, {id})
      .Set<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
      .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, dimensions)
      .Finish();
}

}  // namespace

// It asks for the size while the device is nearly full, and makes the call after a large free.
SCENARIO(StaleWorkspace) {
  const Device device;
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t image = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t window = nullptr;
  OK(cudnnCreate(&handle));
  OK(cudnnCreateTensorDescriptor(&image));
  OK(cudnnCreateFilterDescriptor(&filter));
  OK(cudnnCreateConvolutionDescriptor(&window));
  OK(cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 8, 16, 64, 64));
  OK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 16, 16, 1, 1));
  OK(cudnnSetConvolution2dDescriptor(window, 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                     CUDNN_DATA_FLOAT));
  constexpr auto kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING;
  void* memory = Allocate(32 * kMiB);
  void* cache = Allocate(160 * kMiB);
  size_t bytes = 0;
  OK(cudnnGetConvolutionForwardWorkspaceSize(handle, image, filter, window, image, kAlgorithm,
                                             &bytes));
  void* workspace = Allocate(bytes);
  OK(cuMemFree(reinterpret_cast<CUdeviceptr>(cache)));
  const float one = 1;
  REQUIRE(cudnnConvolutionForward(handle, &one, image, memory, filter, memory, window, kAlgorithm,
                                  workspace, bytes, &one, image, memory) == CUDNN_STATUS_BAD_PARAM);
}

SCENARIO(SmallPlanWorkspace) {
  const Device device;
  cudnnHandle_t handle = nullptr;
  OK(cudnnCreate(&handle));
  OK(cudnnBackendDestroyDescriptor(Tensor(9, {3, 3, 3, 3})));
  Descriptor operation =
      Builder(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, Tensor(1, {8, 16, 64, 64}))
          .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, Tensor(2, {16, 16, 1, 1}))
          .Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, Tensor(3, {8, 16, 64, 64}))
          .Finish();
  Descriptor graph =
      Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .Set<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle})
          .Part(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
          .Finish();
  Descriptor heuristics = Builder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                              .Part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                              .Finish();
  Descriptor configuration = Builder(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).Unfinished();
  int64_t count = 0;
  OK(cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                              CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                              static_cast<void*>(&configuration)));
  Descriptor plan = Builder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                        .Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                        .Finish();
  void* memory = Allocate(4 * kMiB);
  Descriptor pack =
      Builder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .Set<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, {1, 2, 3})
          .Set<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                      {memory, memory, memory})
          .Set<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {Allocate(kMiB)})
          .Finish();
  REQUIRE(cudnnBackendExecute(handle, plan, pack) == CUDNN_STATUS_BAD_PARAM);
}

}  // namespace gpurewind::test
