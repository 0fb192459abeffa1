// The releases whose insides the recorder knows.
#pragma once

namespace gpurewind {

struct MinorVersions {
  constexpr bool Contain(int minor) const { return oldest <= minor && minor <= newest; }

  int oldest;
  int newest;
};

inline constexpr MinorVersions kPython3Versions = {10, 14};
inline constexpr MinorVersions kPyTorch2Versions = {3, 16};
inline constexpr int kCudaMajorVersions[] = {13, 12};

}  // namespace gpurewind
