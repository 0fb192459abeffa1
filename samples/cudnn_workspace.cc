// A wrapper asks cuDNN for a workspace's size, and then allocates it. Allocating runs its garbage
// collector, which gives device memory back; with more free, cuDNN wants a larger workspace than it
// first named, and answers only CUDNN_STATUS_BAD_PARAM. This is Flux.jl's issue 923. It takes a
// cuDNN whose answer depends on free memory, as that of the time did and the stand-in's does.
//
// usage: cudnn_workspace [--ask-again]
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cuda_runtime.h>
#include <cudnn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

constexpr int kImages = 32;
constexpr int kChannels = 64;
constexpr int kSide = 64;
constexpr size_t kTensorBytes = sizeof(float) * kImages * kChannels * kSide * kSide;
constexpr auto kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING;

void Check(int status, const char* what) {
  if (status == 0) return;
  std::fprintf(stderr, "cudnn_workspace: %s failed with status %d\n", what, status);
  std::exit(1);
}

size_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

// Keeps dead arrays until memory runs low, as a language with a garbage collector does.
class Heap {
 public:
  void* Allocate(size_t bytes) {
    if (FreeBytes() < bytes + kLowWater) {
      for (void* array : garbage_) Check(cudaFree(array), "cudaFree");
      garbage_.clear();
    }
    void* array = nullptr;
    Check(cudaMalloc(&array, bytes), "cudaMalloc");
    return array;
  }
  void Drop(void* array) { garbage_.push_back(array); }

  static constexpr size_t kLowWater = 8 * kTensorBytes;

 private:
  std::vector<void*> garbage_;
};

class Convolution {
 public:
  Convolution() {
    Check(cudnnCreate(&handle_), "cudnnCreate");
    Check(cudnnCreateTensorDescriptor(&image_), "a descriptor");
    Check(cudnnCreateFilterDescriptor(&filter_), "a descriptor");
    Check(cudnnCreateConvolutionDescriptor(&window_), "a descriptor");
    Check(cudnnSetTensor4dDescriptor(image_, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, kImages,
                                     kChannels, kSide, kSide),
          "the image's shape");
    Check(cudnnSetFilter4dDescriptor(filter_, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, kChannels,
                                     kChannels, 3, 3),
          "the filter's shape");
    Check(cudnnSetConvolution2dDescriptor(window_, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT),
          "the window's shape");
  }

  size_t WorkspaceBytes() const {
    size_t bytes = 0;
    Check(cudnnGetConvolutionForwardWorkspaceSize(handle_, image_, filter_, window_, image_,
                                                  kAlgorithm, &bytes),
          "cudnnGetConvolutionForwardWorkspaceSize");
    return bytes;
  }

  int Run(const void* input, const void* weights, void* workspace, size_t bytes,
          void* output) const {
    const float one = 1;
    const float zero = 0;
    return cudnnConvolutionForward(handle_, &one, image_, input, filter_, weights, window_,
                                   kAlgorithm, workspace, bytes, &zero, image_, output);
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  cudnnTensorDescriptor_t image_ = nullptr;
  cudnnFilterDescriptor_t filter_ = nullptr;
  cudnnConvolutionDescriptor_t window_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  const bool asks_again = argc == 2 && std::string_view(argv[1]) == "--ask-again";
  if (argc > 1 && !asks_again) {
    std::fputs("usage: cudnn_workspace [--ask-again]\n", stderr);
    return 2;
  }
  const Convolution convolution;
  Heap heap;
  const void* weights = heap.Allocate(kTensorBytes);
  const void* input = heap.Allocate(kTensorBytes);
  void* output = heap.Allocate(kTensorBytes);
  for (int epoch = 0; epoch < 3; ++epoch) {
    // The epoch's other work leaves the heap nearly full of garbage.
    for (int array = 0; array < 4; ++array) {
      heap.Drop(heap.Allocate((FreeBytes() - Heap::kLowWater - kTensorBytes) / (4 - array)));
    }
    size_t bytes = convolution.WorkspaceBytes();
    void* workspace = heap.Allocate(bytes);
    while (asks_again && convolution.WorkspaceBytes() > bytes) {
      heap.Drop(workspace);
      bytes = convolution.WorkspaceBytes();
      workspace = heap.Allocate(bytes);
    }
    const int status = convolution.Run(input, weights, workspace, bytes, output);
    std::printf("cudnn_workspace: gave %zu bytes, and cuDNN now names %zu\n", bytes,
                convolution.WorkspaceBytes());
    Check(status, "cudnnConvolutionForward");
    heap.Drop(workspace);
  }
  Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return 0;
}
