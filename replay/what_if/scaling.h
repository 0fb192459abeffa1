// Predicts a job's memory at any batch size or length, from runs at two.
//
// Each request gets a law, the larger run gives their order, and the allocator's model does the
// rest. A line through the two peaks would not do: the peak moves within the step as the size
// grows.
#pragma once

#include "base/status.h"
#include "replay/what_if/size_laws.h"
#include "trace/derived/roles.h"

namespace gpurewind::replay {

inline constexpr int64_t kMaxScaledSize = int64_t{1} << 24;
inline constexpr size_t kMaxScaledRequests = 1'000'000;

struct SizedTrace {
  int64_t size;  // from 1 to kMaxScaledSize
  const Trace* trace;
  std::string name;
};

struct Prediction {
  int64_t size = 0;
  // With no limit on memory.
  int64_t peak_requested = 0;
  int64_t peak_reserved = 0;
  std::pair<int64_t, int64_t> range;  // of that, over addresses and unexplained requests
  std::optional<RoleBreakdown> roles;
};

class Scaling {
 public:
  // Of each trace's fullest device. The traces must outlive it.
  static Result<Scaling> Between(SizedTrace one, SizedTrace other);

  Prediction At(int64_t size) const;
  // Empty if it depends on luck or on unexplained requests.
  std::optional<bool> Fits(int64_t size, int64_t capacity) const;
  // That surely fits. Empty if none does.
  std::optional<int64_t> Largest(int64_t capacity) const { return Largest(capacity, Guess::kMost); }
  // The best guess at the truth, which may be too large.
  std::optional<int64_t> LikelyLargest(int64_t capacity) const {
    return Largest(capacity, Guess::kLikely);
  }

  std::span<const SizeLaw> laws() const { return laws_; }
  bool began_warm() const;

 private:
  // What a request with no law is taken to do.
  enum class Guess { kLeast, kLikely, kMost };

  int64_t BytesAt(size_t block, int64_t size, Guess guess) const;
  bool AlwaysFits(int64_t size, int64_t capacity, Guess guess) const;
  std::optional<int64_t> Largest(int64_t capacity, Guess guess) const;
  Trace FromColdStart(int64_t size, Guess guess) const;

  int64_t smaller_size_ = 0;
  int64_t larger_size_ = 0;
  const Names* names_ = nullptr;
  BlockHistory history_;  // of the larger
  std::vector<SizeLaw> laws_;
};

}  // namespace gpurewind::replay
