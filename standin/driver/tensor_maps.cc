// Tensor maps. The address is kept inverted, so that only the driver's own calls can change it.

#include "standin/driver/kernels.h"

namespace gpurewind::standin {
namespace {

constexpr cuuint64_t kMagic = 0x7E45'0123'4567'89AB;

void RequireAligned(const CUtensorMap* map, const void* address) {
  RequireValid(map != nullptr && reinterpret_cast<uintptr_t>(map) % 64 == 0 && address != nullptr &&
               reinterpret_cast<uintptr_t>(address) % 16 == 0);
}

}  // namespace

CUdeviceptr TensorMapAddress(const CUtensorMap& map) {
  return map.opaque[0] == kMagic ? ~map.opaque[1] : 0;
}

namespace api {

void TensorMapReplaceAddress(CUtensorMap* map, void* address) {
  RequireAligned(map, address);
  RequireValid(map->opaque[0] == kMagic);
  map->opaque[1] = ~reinterpret_cast<cuuint64_t>(address);
}

void TensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                          void* address, const cuuint64_t* sizes, const cuuint64_t*,
                          const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                          CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  RequireAligned(map, address);
  RequireValid(rank >= 1 && rank <= 5 && sizes != nullptr);
  *map = {{kMagic, 0, type, rank, sizes[0]}};
  TensorMapReplaceAddress(map, address);
}

}  // namespace api
}  // namespace gpurewind::standin
