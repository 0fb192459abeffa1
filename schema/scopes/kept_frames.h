// Which of a Python stack's frames a trace keeps, in recordings and imports alike.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "base/lists/source_files.h"

namespace gpurewind::schema {

// The library's innermost frames, and then the user's. With neither, the framework's.
template <typename Frame>
class KeptFrames {
 public:
  // Innermost first.
  void Add(const Frame& frame, FileKind kind) {
    if (kind == FileKind::kFramework) {
      if (has_only_frameworks_ && count_ < kMostOfOneKind) frames_[count_++] = frame;
      return;
    }
    if (std::exchange(has_only_frameworks_, false)) count_ = 0;
    if (kind == FileKind::kUsers ? users_ == kMostOfOneKind
                                 : users_ > 0 || count_ == kMostOfLibraries) {
      return;
    }
    users_ += kind == FileKind::kUsers ? 1 : 0;
    frames_[count_++] = frame;
  }

  std::span<const Frame> frames() const { return {frames_.data(), count_}; }
  bool has_users() const { return users_ > 0; }
  bool has_only_frameworks() const { return has_only_frameworks_; }

  static constexpr size_t kMostOfOneKind = 8;
  static constexpr size_t kMostOfLibraries = 4;
  static constexpr size_t kMost = kMostOfOneKind + kMostOfLibraries;

 private:
  std::array<Frame, kMost> frames_{};
  size_t count_ = 0;
  size_t users_ = 0;
  bool has_only_frameworks_ = true;
};

}  // namespace gpurewind::schema
