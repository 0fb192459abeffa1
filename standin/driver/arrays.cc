// CUDA arrays. They take device memory, and cannot be copied or sampled.

#include <algorithm>

#include "standin/driver/memory.h"

namespace gpurewind::standin {
namespace {

struct Array {
  CUdeviceptr address;
};

using Arrays = Handles<Array, void*, CUDA_ERROR_INVALID_HANDLE>;

size_t BitsPerElement(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  static const std::map<CUarray_format, size_t> kChannelBits = {
      {CU_AD_FORMAT_UNSIGNED_INT8, 8},   {CU_AD_FORMAT_SIGNED_INT8, 8},
      {CU_AD_FORMAT_UNSIGNED_INT16, 16}, {CU_AD_FORMAT_SIGNED_INT16, 16},
      {CU_AD_FORMAT_UNSIGNED_INT32, 32}, {CU_AD_FORMAT_SIGNED_INT32, 32},
      {CU_AD_FORMAT_HALF, 16},           {CU_AD_FORMAT_FLOAT, 32}};
  if (shape.Format == CU_AD_FORMAT_NV12) return 12;
  if (!kChannelBits.contains(shape.Format)) {
    throw Failure{Unimplemented("this array format", CUDA_ERROR_NOT_SUPPORTED)};
  }
  RequireValid(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  return kChannelBits.at(shape.Format) * shape.NumChannels;
}

void* NewArray(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels) {
  Context& context = CurrentContext();
  RequireValid(shape.Width > 0);
  const bool keeps_depth = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  size_t bits = 0;
  do {
    bits += BitsPerElement(shape) * std::max<size_t>(shape.Width, 1) *
            std::max<size_t>(shape.Height, 1) * std::max<size_t>(shape.Depth, 1);
    shape.Width /= 2;
    shape.Height /= 2;
    if (!keeps_depth) shape.Depth /= 2;
  } while (levels-- > 1 && shape.Width + shape.Height + (keeps_depth ? 0 : shape.Depth) > 0);
  Count(context.device, Counter::kAllocations);
  return Arrays::Add(std::make_shared<Array>(
      Allocate({Region::kAllocated, MemoryKind::kDevice, bits / 8, context.device, &context})));
}

void DestroyArray(const void* handle) {
  Synchronize(CurrentContext());
  // Its memory went with its context, if that has ended.
  if (const CUdeviceptr address = Arrays::Remove(handle)->address; Mapped(address)) Free(address);
}

}  // namespace

namespace api {

void Array3DCreate_v2(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  RequireValid(array != nullptr);
  *array = static_cast<CUarray>(NewArray(Out(shape), 1));
}

void ArrayCreate_v2(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  const CUDA_ARRAY3D_DESCRIPTOR flat{Out(shape).Width, shape->Height, 0, shape->Format,
                                     shape->NumChannels};
  Array3DCreate_v2(array, &flat);
}

void MipmappedArrayCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                          unsigned levels) {
  RequireValid(array != nullptr);
  *array = static_cast<CUmipmappedArray>(NewArray(Out(shape), levels));
}

void ArrayDestroy(CUarray array) { DestroyArray(array); }

void MipmappedArrayDestroy(CUmipmappedArray array) { DestroyArray(array); }

}  // namespace api
}  // namespace gpurewind::standin
