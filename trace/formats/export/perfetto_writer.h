// The few packets of Perfetto's track-event format that an export needs. Writing them directly
// spares every program a dependency on protobuf.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

class PerfettoWriter {
 public:
  using Track = uint64_t;
  enum class Unit { kCount = 2, kBytes = 3 };  // as CounterDescriptor numbers them

  // All text must be UTF-8.
  struct Slice {
    Time start = 0;
    Time end = kNever;
    std::string_view name;
    std::string_view category;
    uint64_t flow = 0;  // an arrow joins the slices that share one
    std::vector<std::pair<std::string_view, std::string>> details;
  };

  explicit PerfettoWriter(std::ostream& out) : out_(out) {}

  Track AddProcess(int32_t pid, std::string_view name);
  Track AddTrack(Track parent, std::string_view name);
  Track AddCounter(Track parent, std::string_view name, Unit unit);

  // On one track, slices must nest, and be begun and ended in order.
  void Begin(Track track, const Slice& slice);
  void End(Track track, Time time);
  void Count(Track counter, Time time, int64_t value);

 private:
  class Message;

  Track Describe(Message& descriptor);
  void WriteEvent(Track track, Time time, Message& event, Message& packet);
  void Write(Message& packet);

  std::ostream& out_;
  Track last_track_ = 0;
  bool is_first_packet_ = true;
  std::map<std::string, uint64_t, std::less<>> name_ids_;
};

}  // namespace gpurewind::inline trace::formats
