#include "recorder/preload/cudnn/descriptors.h"

namespace gpurewind::recorder::preload {
namespace {

struct Descriptor {
  uint64_t shape = 0;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

PER_PROCESS LockedMap<Descriptor> descriptors;

template <typename Edit>
cudnnStatus_t Set(CudnnCall& call, const void* handle, Edit&& edit) {
  const cudnnStatus_t status = call.Forward();
  if (status != CUDNN_STATUS_SUCCESS) return status;
  Descriptor descriptor = descriptors.Find(Word(handle)).value_or(Descriptor());
  edit(descriptor);
  descriptors.Set(Word(handle), descriptor);
  return status;
}

// Among the settings, a count comes before the arrays that it is the length of.
template <typename... Settings>
cudnnStatus_t SetShape(CudnnCall& call, const void* handle, Settings... settings) {
  return Set(call, handle, [&](Descriptor& descriptor) {
    descriptor.shape = 1;
    int length = 0;
    const auto add = [&]<typename Setting>(Setting setting) {
      if constexpr (std::is_pointer_v<Setting>) {
        for (int i = 0; i < length; ++i) descriptor.shape = Mix(descriptor.shape, setting[i]);
      } else {
        if constexpr (std::is_same_v<Setting, int>) length = setting;
        descriptor.shape = Mix(descriptor.shape, Word(setting));
      }
    };
    (add(settings), ...);
  });
}

cudnnStatus_t SetGroups(CudnnCall& call, const void* handle, int groups) {
  return Set(call, handle, [&](Descriptor& descriptor) { descriptor.groups = groups; });
}

cudnnStatus_t SetMath(CudnnCall& call, const void* handle, cudnnMathType_t math) {
  return Set(call, handle, [&](Descriptor& descriptor) { descriptor.math = math; });
}

cudnnStatus_t Destroy(CudnnCall& call, const void* handle) {
  descriptors.Take(Word(handle));
  return call.Forward();
}

}  // namespace

uint64_t ContentOf(const void* descriptor, std::optional<cudnnMathType_t> math) {
  const std::optional<Descriptor> known = descriptors.Find(Word(descriptor));
  if (!known || known->shape == 0) return Word(descriptor);
  return HashOf(known->shape, known->groups, math.value_or(known->math));
}

GPUREWIND_CUDNN_HOOK(cudnnSetTensor4dDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetTensor4dDescriptorEx, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetTensorNdDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetTensorNdDescriptorEx, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetFilter4dDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetFilterNdDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetConvolution2dDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetConvolutionNdDescriptor, SetShape)
GPUREWIND_CUDNN_HOOK(cudnnSetConvolutionGroupCount, SetGroups)
GPUREWIND_CUDNN_HOOK(cudnnSetConvolutionMathType, SetMath)
GPUREWIND_CUDNN_HOOK(cudnnDestroyTensorDescriptor, Destroy)
GPUREWIND_CUDNN_HOOK(cudnnDestroyFilterDescriptor, Destroy)
GPUREWIND_CUDNN_HOOK(cudnnDestroyConvolutionDescriptor, Destroy)

}  // namespace gpurewind::recorder::preload
