// How long each kernel of each size, and each graph, took while CUPTI timed them. CUPTI stops early
// in a long run, and its records are soon trimmed, so checkpoints carry this for later estimates.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "schema/retention/queued_work.h"

namespace gpurewind::schema {

// An Attachment of this name holds MeasuredLengths, one after another.
inline constexpr char kMeasuredLengths[] = "measured_lengths";

struct MeasuredLength {
  uint64_t graph;  // 0 for all else
  int64_t bytes;   // as in a CallEntry
  Time mean;
  uint32_t name;  // text: the call's label, or else its name
  uint32_t count;
};
static_assert(sizeof(MeasuredLength) == 32);

std::vector<MeasuredLength> ParseLengths(std::string_view bytes);
std::string_view BytesOf(const std::vector<MeasuredLength>& lengths);

class LengthKeeper {
 public:
  // A call and its activities may come in any order.
  void Add(const ReturnedCall& call);
  void Add(const Activity& activity);

  std::vector<MeasuredLength> Lengths() const;

 private:
  using Likeness = std::tuple<uint64_t, int64_t, uint32_t>;
  struct Launch {
    uint32_t correlation = 0;
    bool is_spoiled = false;  // part of it has no time
    std::optional<Likeness> likeness;
    Time start = kNever;
    Time end = 0;
  };
  struct Sum {
    double time = 0;
    uint32_t count = 0;
  };
  using Sums = std::map<Likeness, Sum>;

  // Null if a later launch has its place.
  Launch* LaunchOf(uint32_t correlation);
  static void Fold(const Launch& launch, Sums& sums);

  std::vector<Launch> latest_;  // by correlation, modulo its size
  Sums sums_;
};

}  // namespace gpurewind::schema
