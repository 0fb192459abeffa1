#include "recorder/preload/driver/arrays.h"

#include <bit>

#include "recorder/preload/coverage.h"
#include "recorder/preload/driver/memory.h"

namespace gpurewind::recorder::preload {
namespace {

// 0 for a format whose channels have no size of their own.
size_t BytesPerChannel(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

// Each level of a mipmap halves every extent, but keeps its layers and a cube's faces.
size_t CountElements(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const bool has_layers = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const size_t longest = std::max({shape.Width, shape.Height, has_layers ? 0 : shape.Depth});
  const auto extent = [](size_t whole, unsigned level) {
    return std::max<size_t>(whole >> level, 1);
  };
  size_t elements = 0;
  for (unsigned level = 0;
       level < std::min<unsigned>(std::max(levels, 1U), std::bit_width(longest)); ++level) {
    elements += extent(shape.Width, level) * extent(shape.Height, level) *
                extent(shape.Depth, has_layers ? 0 : level);
  }
  return elements;
}

CUresult Create(DriverCall& call, void* const* array, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                unsigned levels) {
  // These get their memory from cuMemCreate.
  constexpr unsigned kUnbacked = CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING;
  if (shape == nullptr || (shape->Flags & kUnbacked) != 0) return call.Run(CallKind::Allocate);
  const size_t element = BytesPerChannel(shape->Format) * shape->NumChannels;
  if (element > 0) return AllocateOpaque(call, array, element * CountElements(*shape, levels));
  NoteUncovered(Uncovered::kArrayFormat);
  return call.Run(CallKind::Allocate);
}

}  // namespace

CUresult CreateArray(DriverCall& call, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  if (shape == nullptr) return call.Run(CallKind::Allocate);
  const CUDA_ARRAY3D_DESCRIPTOR flat{shape->Width, shape->Height, 0, shape->Format,
                                     shape->NumChannels};
  return CreateArray(call, array, &flat);
}

CUresult CreateArray(DriverCall& call, CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return Create(call, reinterpret_cast<void**>(array), shape, 1);
}

CUresult CreateArray(DriverCall& call, CUmipmappedArray* array,
                     const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return Create(call, reinterpret_cast<void**>(array), shape, levels);
}

CUresult DestroyArray(DriverCall& call, const void* array) { return Free(call, Word(array)); }

}  // namespace gpurewind::recorder::preload
