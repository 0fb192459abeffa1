// The size of the values that follow a BackendCall.
#pragma once

#include <cudnn.h>

#include <cstddef>

namespace gpurewind::schema::capture {

// Of one element. Every type that is not listed is an enumeration, a float or a 32-bit integer.
constexpr size_t ValueBytes(int type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  if (type == CUDNN_TYPE_FRACTION) return sizeof(cudnnFraction_t);
  const bool is_pointer = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                          type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_pointer || type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ? 8 : 4;
}

}  // namespace gpurewind::schema::capture
