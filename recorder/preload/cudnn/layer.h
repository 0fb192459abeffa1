#pragma once

#include <cudnn.h>

#include "recorder/preload/library_call.h"

namespace gpurewind::recorder::preload {

using CudnnCall = LibraryCall<cudnnStatus_t>;

struct CudnnLayer : LibraryLayer<cudnnStatus_t, false> {
  static constexpr cudnnStatus_t kMissing = CUDNN_STATUS_NOT_INITIALIZED;
  // libcudnn is a shim that looks the same names up in libcudnn_graph and its like.
  static bool IsOwner(std::string_view file_name) { return file_name.starts_with("libcudnn"); }
};

}  // namespace gpurewind::recorder::preload

#define GPUREWIND_CUDNN_HOOK(symbol, handler) \
  GPUREWIND_HOOK(symbol, decltype(&::symbol), CudnnLayer, handler)
