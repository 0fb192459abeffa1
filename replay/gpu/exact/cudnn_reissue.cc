#include "replay/gpu/exact/cudnn_reissue.h"

// NVIDIA has deprecated the whole legacy API, which jobs still use.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include "base/child_process.h"
#include "replay/allocators/allocator.h"
#include "replay/gpu/device/gpus.h"

namespace gpurewind::replay::gpu {
namespace {

using stored::BackendAction;
using stored::CudnnDirection;

constexpr int64_t kPage = 2 << 20;
// A plan may have to compile its kernels.
constexpr Time kPatience = 120'000'000'000;
constexpr int kMaxWindowRank = 6;

// The function, from the library that the user chose; and a call of it that must succeed.
#define CUDNN(name) Find<decltype(&::name)>(#name)
#define REQUIRE_CUDNN(name, ...) Require(#name, CUDNN(name)(__VA_ARGS__))

int64_t ElementBytes(int64_t type) {
  if (type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16) return 2;
  if (type == CUDNN_DATA_DOUBLE || type == CUDNN_DATA_INT64) return 8;
  return type == CUDNN_DATA_INT8x32 ? 32 : 4;
}

// Room for the furthest element. A filter has no strides, and is packed.
template <typename Number>
int64_t TensorBytes(int64_t type, std::span<const Number> sizes, std::span<const Number> strides) {
  double packed = 1;
  double reach = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    packed *= static_cast<double>(sizes[i]);
    if (i < strides.size())
      reach += (static_cast<double>(sizes[i]) - 1) * static_cast<double>(strides[i]);
  }
  return static_cast<int64_t>(std::clamp(std::max(packed, reach), 1.0, 1e15)) * ElementBytes(type);
}

void* AllocateZeros(int64_t bytes) {
  CUdeviceptr address = 0;
  if (bytes <= 0) return nullptr;
  Cuda().MemAlloc(&address, bytes);
  Cuda().MemsetD8Async(address, 0, bytes, nullptr);
  Cuda().CtxSynchronize();
  return reinterpret_cast<void*>(address);
}

template <typename T>
std::vector<T> ValuesOf(const PlanRecipe& recipe, uint64_t descriptor, int attribute) {
  std::vector<T> values;
  for (const auto& [call, bytes] : recipe.calls) {
    if (call.action() == BackendAction::Set && call.descriptor() == descriptor &&
        call.attribute() == attribute) {
      std::string_view rest = bytes;
      values.clear();
      TakeValues(rest, call.count(), values);
    }
  }
  return values;
}

class Reissue {
 public:
  Reissue(void* library, const stored::CudnnOutcome& recorded, int64_t free_memory)
      : library_(library), supplied_(recorded.supplied()), free_memory_(free_memory) {
    REQUIRE_CUDNN(cudnnCreate, &handle_);
    answer_.version = static_cast<int64_t>(CUDNN(cudnnGetVersion)());
    Name(recorded.status(), answer_.recorded_status_name);
    workspace_ = AllocateZeros(supplied_);
  }

  CudnnAnswer operator()(const stored::RejectedConvolution& call) {
    const auto [x, x_data] = MakeTensor(call.x());
    const auto [y, y_data] = MakeTensor(call.y());
    const auto [filter, filter_data] = MakeFilter(call.filter());
    cudnnConvolutionDescriptor_t window = MakeWindow(call.window());
    // cuDNN reads these as doubles for tensors of doubles, and as floats otherwise.
    const double doubles[] = {1, 0};
    const float floats[] = {1, 0};
    const bool is_double = call.x().data_type() == CUDNN_DATA_DOUBLE;
    const void* one = is_double ? static_cast<const void*>(&doubles[0]) : &floats[0];
    const void* zero = is_double ? static_cast<const void*>(&doubles[1]) : &floats[1];
    const auto supplied = static_cast<size_t>(std::max<int64_t>(supplied_, 0));
    size_t wanted = 0;
    const auto note = [&](cudnnStatus_t status) {
      if (status == CUDNN_STATUS_SUCCESS) answer_.wanted = static_cast<int64_t>(wanted);
    };

    TakeUpMemory();
    if (call.direction() == CudnnDirection::Forward) {
      const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(call.algorithm());
      note(CUDNN(cudnnGetConvolutionForwardWorkspaceSize)(handle_, x, filter, window, y, algorithm,
                                                          &wanted));
      return End(CUDNN(cudnnConvolutionForward)(handle_, one, x, x_data, filter, filter_data,
                                                window, algorithm, workspace_, supplied, zero, y,
                                                y_data));
    }
    if (call.direction() == CudnnDirection::BackwardData) {
      const auto algorithm = static_cast<cudnnConvolutionBwdDataAlgo_t>(call.algorithm());
      note(CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize)(handle_, filter, y, window, x,
                                                               algorithm, &wanted));
      return End(CUDNN(cudnnConvolutionBackwardData)(handle_, one, filter, filter_data, y, y_data,
                                                     window, algorithm, workspace_, supplied, zero,
                                                     x, x_data));
    }
    const auto algorithm = static_cast<cudnnConvolutionBwdFilterAlgo_t>(call.algorithm());
    note(CUDNN(cudnnGetConvolutionBackwardFilterWorkspaceSize)(handle_, x, y, window, filter,
                                                               algorithm, &wanted));
    return End(CUDNN(cudnnConvolutionBackwardFilter)(handle_, one, x, x_data, y, y_data, window,
                                                     algorithm, workspace_, supplied, zero, filter,
                                                     filter_data));
  }

  CudnnAnswer operator()(const PlanRecipe& recipe) {
    std::vector<void*> tensors;
    for (const int64_t id :
         ValuesOf<int64_t>(recipe, recipe.pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)) {
      tensors.push_back(MemoryFor(recipe, id));
    }
    // A plan settles on its workspace when it is finalised.
    TakeUpMemory();
    for (const PlanRecipe::Call& call : recipe.calls) {
      if (call.call.descriptor() != recipe.pack) Repeat(call, tensors);
    }
    int64_t count = 0;
    REQUIRE_CUDNN(cudnnBackendGetAttribute, descriptors_[recipe.plan],
                  CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
                  &answer_.wanted);
    if (supplied_ == kUnknownSize) workspace_ = AllocateZeros(answer_.wanted);
    for (const PlanRecipe::Call& call : recipe.calls) {
      if (call.call.descriptor() == recipe.pack) Repeat(call, tensors);
    }
    return End(
        CUDNN(cudnnBackendExecute)(handle_, descriptors_[recipe.plan], descriptors_[recipe.pack]));
  }

 private:
  template <typename Function>
  Function Find(const char* name) const {
    if (void* function = dlsym(library_, name)) return reinterpret_cast<Function>(function);
    throw std::runtime_error(fmt::format("this cuDNN has no {}", name));
  }

  void Require(const char* name, cudnnStatus_t status) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    throw std::runtime_error(
        fmt::format("{} returned {}", name, CUDNN(cudnnGetErrorString)(status)));
  }

  void Name(int32_t status, std::span<char> name) const {
    const char* text = CUDNN(cudnnGetErrorString)(static_cast<cudnnStatus_t>(status));
    std::string_view(text).copy(name.data(), name.size() - 1);
  }

  // In smaller pieces if need be, since the last of a card's memory comes in no large one.
  void TakeUpMemory() {
    for (int64_t piece = kMaxValue; piece >= kPage && Gpus::FreeMemory() > free_memory_;) {
      piece = std::min(piece, RoundUp(Gpus::FreeMemory() - free_memory_, kPage));
      CUdeviceptr address = 0;
      if (!Cuda().MemAlloc.Unless(CUDA_ERROR_OUT_OF_MEMORY, &address, piece)) piece /= 2;
    }
    answer_.free_memory = Gpus::FreeMemory();
  }

  // The graph API is not told a workspace's size, so too small a one may show only as a fault.
  CudnnAnswer End(cudnnStatus_t status) {
    const bool faulted = Cuda().CtxSynchronize.Try() != CUDA_SUCCESS;
    answer_.status =
        faulted && status == CUDNN_STATUS_SUCCESS ? CUDNN_STATUS_EXECUTION_FAILED : status;
    Name(answer_.status, answer_.status_name);
    return answer_;
  }

  static std::span<const int> Leading(const flatbuffers::Array<int, 8>* values, int rank) {
    return {values->data(), std::clamp<size_t>(rank, 0, values->size())};
  }

  static void* MemoryFor(const stored::CudnnTensor& tensor) {
    return AllocateZeros(TensorBytes(tensor.data_type(),
                                     Leading(tensor.dimensions(), tensor.rank()),
                                     Leading(tensor.strides(), tensor.rank())));
  }

  std::pair<cudnnTensorDescriptor_t, void*> MakeTensor(const stored::CudnnTensor& tensor) const {
    cudnnTensorDescriptor_t made = nullptr;
    const std::span sizes = Leading(tensor.dimensions(), tensor.rank());
    REQUIRE_CUDNN(cudnnCreateTensorDescriptor, &made);
    REQUIRE_CUDNN(cudnnSetTensorNdDescriptor, made,
                  static_cast<cudnnDataType_t>(tensor.data_type()), static_cast<int>(sizes.size()),
                  sizes.data(), tensor.strides()->data());
    return {made, MemoryFor(tensor)};
  }

  std::pair<cudnnFilterDescriptor_t, void*> MakeFilter(const stored::CudnnTensor& filter) const {
    cudnnFilterDescriptor_t made = nullptr;
    const std::span sizes = Leading(filter.dimensions(), filter.rank());
    REQUIRE_CUDNN(cudnnCreateFilterDescriptor, &made);
    REQUIRE_CUDNN(cudnnSetFilterNdDescriptor, made,
                  static_cast<cudnnDataType_t>(filter.data_type()),
                  static_cast<cudnnTensorFormat_t>(filter.format()), static_cast<int>(sizes.size()),
                  sizes.data());
    return {made, MemoryFor(filter)};
  }

  cudnnConvolutionDescriptor_t MakeWindow(const stored::CudnnWindow& window) const {
    cudnnConvolutionDescriptor_t made = nullptr;
    REQUIRE_CUDNN(cudnnCreateConvolutionDescriptor, &made);
    REQUIRE_CUDNN(cudnnSetConvolutionNdDescriptor, made, std::min(window.rank(), kMaxWindowRank),
                  window.padding()->data(), window.strides()->data(), window.dilations()->data(),
                  static_cast<cudnnConvolutionMode_t>(window.mode()),
                  static_cast<cudnnDataType_t>(window.compute_type()));
    REQUIRE_CUDNN(cudnnSetConvolutionGroupCount, made, window.groups());
    REQUIRE_CUDNN(cudnnSetConvolutionMathType, made, static_cast<cudnnMathType_t>(window.math()));
    return made;
  }

  // Memory for the tensor with this id. A scalar that is passed by value lies on the host.
  void* MemoryFor(const PlanRecipe& recipe, int64_t id) {
    for (const PlanRecipe::Call& entry : recipe.calls) {
      const uint64_t tensor = entry.call.descriptor();
      if (entry.call.attribute() != CUDNN_ATTR_TENSOR_UNIQUE_ID ||
          ValuesOf<int64_t>(recipe, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID) != std::vector{id}) {
        continue;
      }
      const auto first = [&]<typename T>(int attribute, T otherwise) {
        const std::vector<T> values = ValuesOf<T>(recipe, tensor, attribute);
        return values.empty() ? otherwise : values[0];
      };
      if (first(CUDNN_ATTR_TENSOR_IS_BY_VALUE, char{0}) != 0) return scalar_;
      const int64_t bytes =
          TensorBytes<int64_t>(first(CUDNN_ATTR_TENSOR_DATA_TYPE, int32_t{0}),
                               ValuesOf<int64_t>(recipe, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS),
                               ValuesOf<int64_t>(recipe, tensor, CUDNN_ATTR_TENSOR_STRIDES));
      return AllocateZeros(
          bytes * std::clamp<int64_t>(first(CUDNN_ATTR_TENSOR_VECTOR_COUNT, int64_t{1}), 1, 32));
    }
    throw std::runtime_error(fmt::format("the trace does not describe the tensor with id {}", id));
  }

  void Repeat(const PlanRecipe::Call& entry, const std::vector<void*>& tensors) {
    const stored::BackendCall& call = entry.call;
    cudnnBackendDescriptor_t& descriptor = descriptors_[call.descriptor()];
    if (call.action() == BackendAction::Create) {
      return REQUIRE_CUDNN(cudnnBackendCreateDescriptor,
                           static_cast<cudnnBackendDescriptorType_t>(call.type()), &descriptor);
    }
    if (call.action() == BackendAction::Finalize) {
      return REQUIRE_CUDNN(cudnnBackendFinalize, descriptor);
    }
    const auto name = static_cast<cudnnBackendAttributeName_t>(call.attribute());
    const auto type = static_cast<cudnnBackendAttributeType_t>(call.type());
    std::string values = entry.values;
    // None of the job's own pointers means anything here.
    const bool holds_pointers = type == CUDNN_TYPE_BACKEND_DESCRIPTOR ||
                                type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR;
    for (size_t i = 0; holds_pointers && i < values.size() / sizeof(void*); ++i) {
      void* pointer = nullptr;
      if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        pointer = descriptors_[ValueAt<uint64_t>(values, i * sizeof pointer)];
      } else if (type == CUDNN_TYPE_HANDLE) {
        pointer = handle_;
      } else if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) {
        pointer = workspace_;
      } else if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS && i < tensors.size()) {
        pointer = tensors[i];
      }
      std::memcpy(&values[i * sizeof pointer], static_cast<void*>(&pointer), sizeof pointer);
    }
    if (call.action() == BackendAction::Set) {
      return REQUIRE_CUDNN(cudnnBackendSetAttribute, descriptor, name, type, call.count(),
                           values.data());
    }
    int64_t count = 0;
    REQUIRE_CUDNN(cudnnBackendGetAttribute, descriptor, name, type, call.count(), &count,
                  values.data());
  }

  void* library_;
  int64_t supplied_;
  int64_t free_memory_;
  cudnnHandle_t handle_ = nullptr;
  void* workspace_ = nullptr;
  std::map<uint64_t, cudnnBackendDescriptor_t> descriptors_;
  double scalar_[4] = {};
  CudnnAnswer answer_;
};

Result<CudnnAnswer> ReissueHere(const CudnnRejection& rejection, int64_t free_memory,
                                const std::string& library) {
  RETURN_IF_ERROR(LoadDriver());
  void* cudnn = dlopen(library.c_str(), RTLD_NOW);
  if (cudnn == nullptr) {
    return Status::Error(fmt::format("{}; name the job's cuDNN with --cudnn-library", dlerror()));
  }
  try {
    const Gpus gpus(DeviceMap{{0, 0}});
    gpus.Use(0);
    return std::visit(Reissue(cudnn, rejection.outcome, free_memory), rejection.call);
  } catch (const std::runtime_error& error) {
    return Status::Error(error.what());
  }
}

}  // namespace

Result<CudnnAnswer> ReissueCudnnCall(const CudnnRejection& rejection, int64_t free_memory,
                                     const std::string& library) {
  return AskChild<CudnnAnswer>("cuDNN", kPatience,
                               [&] { return ReissueHere(rejection, free_memory, library); });
}

}  // namespace gpurewind::replay::gpu
