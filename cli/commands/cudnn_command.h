// replay --engine gpu --reissue-cudnn
#pragma once

#include <string>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::cli {

struct CudnnOptions {
  bool reissue = false;
  std::vector<int64_t> free_memory;
  std::string library = "libcudnn.so.9";

  bool operator==(const CudnnOptions&) const = default;
};

int RunCudnnReissue(const Trace& trace, const CudnnOptions& options, bool json);

}  // namespace gpurewind::cli
