// The releases whose insides the recorder knows.
#pragma once

#include <cstdint>

namespace gpurewind::recorder {

struct MinorVersions {
  constexpr bool Contain(int minor) const { return oldest <= minor && minor <= newest; }

  int oldest;
  int newest;
};

inline constexpr MinorVersions kPython3Versions = {10, 14};
inline constexpr MinorVersions kPyTorch2Versions = {3, 16};
inline constexpr int kCudaMajorVersions[] = {13, 12};

// These take what cuptiGetVersion gives: 18 to 28 for CUDA 12, and from 13.0 on, such as 130001.
constexpr bool CanReadCupti(uint32_t version) { return version >= 18 && version < 140000; }
// 13.0 Update 1 mended a crash in cuptiActivityFlushAll, and a deadlock in cuptiActivityDisable.
constexpr bool CuptiCrashes(uint32_t version) { return version == 130000; }
// Jobs that launch graphs under CUPTI are reported to hang before CUDA 12.6.
constexpr bool CuptiHangsWithGraphs(uint32_t version) { return version < 24; }

}  // namespace gpurewind::recorder
