#pragma once

// Which bytes of one of PyTorch's blocks hold what a GPU would have there. Most kernels compute
// nothing, and what they leave must not pass for a result. The driver's lock guards it.

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>

namespace gpurewind::standin {

// What the bytes that are not computed stand for, so that a guess is of the right type.
enum class Uncomputed : uint8_t { kFloat, kInt32, kInt64, kFlag, kCount };

class Contents {
 public:
  Contents(CUdeviceptr start, size_t bytes) : start_(start), bytes_(bytes) {}

  CUdeviceptr start() const { return start_; }
  size_t bytes() const { return bytes_; }
  bool Holds(CUdeviceptr address, size_t bytes) const {
    return address - start_ <= bytes_ && bytes <= bytes_ - (address - start_);
  }

  bool IsComputed(CUdeviceptr address, size_t bytes) const {
    const auto after = computed_.upper_bound(address);
    return after != computed_.begin() && std::prev(after)->second >= address + bytes;
  }

  size_t ComputedPrefix(CUdeviceptr address, size_t bytes) const {
    const auto after = computed_.upper_bound(address);
    if (after == computed_.begin() || std::prev(after)->second <= address) return 0;
    return std::min<size_t>(std::prev(after)->second - address, bytes);
  }

  void Set(CUdeviceptr address, size_t bytes, bool is_computed) {
    const CUdeviceptr end = address + bytes;
    CUdeviceptr low = address;
    CUdeviceptr high = end;
    for (auto after = computed_.upper_bound(end);
         after != computed_.begin() && std::prev(after)->second >= address;) {
      const auto touching = computed_.extract(std::prev(after));
      low = std::min(low, touching.key());
      high = std::max(high, touching.mapped());
    }
    if (is_computed) {
      computed_[low] = high;
      return;
    }
    if (low < address) computed_[low] = address;
    if (end < high) computed_[end] = high;
  }

  Uncomputed rest = Uncomputed::kFloat;

 private:
  CUdeviceptr start_;
  size_t bytes_;
  std::map<CUdeviceptr, CUdeviceptr> computed_;  // from start to end; no two touch
};

// Work keeps the block that it was issued for, though the address may have been reused by then.
// Null stands for other memory, which is taken as it is.
using ContentsPtr = std::shared_ptr<Contents>;

inline bool IsComputed(const ContentsPtr& contents, CUdeviceptr address, size_t bytes) {
  return contents == nullptr || contents->IsComputed(address, bytes);
}

// PyTorch pads a pickled object with whatever its buffer held, so a transfer keeps a computed
// start.
inline size_t ComputedPrefix(const ContentsPtr& contents, CUdeviceptr address, size_t bytes) {
  return contents == nullptr ? bytes : contents->ComputedPrefix(address, bytes);
}

inline void SetComputedPrefix(const ContentsPtr& contents, CUdeviceptr address, size_t bytes,
                              size_t prefix) {
  if (contents == nullptr) return;
  if (prefix < bytes) contents->Set(address + prefix, bytes - prefix, false);
  if (prefix > 0) contents->Set(address, prefix, true);
}

inline void SetComputed(const ContentsPtr& contents, CUdeviceptr address, size_t bytes,
                        bool is_computed) {
  if (contents != nullptr) contents->Set(address, bytes, is_computed);
}

}  // namespace gpurewind::standin
