#include "trace/formats/export/perfetto_writer.h"

namespace gpurewind::inline trace::formats {
namespace {

// Field numbers and values from perfetto_trace.proto.
constexpr int kTracePacket = 1;
namespace packet_field {
constexpr int kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kInternedData = 12,
              kSequenceFlags = 13, kTrackDescriptor = 60;
}
namespace track_field {
constexpr int kUuid = 1, kName = 2, kProcess = 3, kParentUuid = 5, kCounter = 8;
}
namespace event_field {
constexpr int kDebugAnnotations = 4, kType = 9, kNameId = 10, kTrackUuid = 11, kCategories = 22,
              kCounterValue = 30, kFlowIds = 47;
}
constexpr int kProcessPid = 1, kProcessName = 6;
constexpr int kCounterUnit = 3;
constexpr int kAnnotationName = 10, kAnnotationString = 6;
constexpr int kInternedEventNames = 2, kInternedId = 1, kInternedName = 2;
constexpr int kSliceBegin = 1, kSliceEnd = 2, kCounterEvent = 4;
constexpr int kStateCleared = 1, kNeedsState = 2;

}  // namespace

// Protobuf's wire format.
class PerfettoWriter::Message {
 public:
  Message& Number(int field, uint64_t number) {
    Varint(field << 3);
    Varint(number);
    return *this;
  }
  Message& Fixed64(int field, uint64_t number) {
    Varint(field << 3 | 1);
    for (int shift = 0; shift < 64; shift += 8) bytes_ += static_cast<char>(number >> shift);
    return *this;
  }
  Message& Text(int field, std::string_view text) {
    Varint(field << 3 | 2);
    Varint(text.size());
    bytes_ += text;
    return *this;
  }
  Message& Nest(int field, const Message& inner) { return Text(field, inner.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  void Varint(uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
  }

  std::string bytes_;
};

PerfettoWriter::Track PerfettoWriter::AddProcess(int32_t pid, std::string_view name) {
  return Describe(Message().Nest(track_field::kProcess,
                                 Message().Number(kProcessPid, pid).Text(kProcessName, name)));
}

PerfettoWriter::Track PerfettoWriter::AddTrack(Track parent, std::string_view name) {
  return Describe(
      Message().Number(track_field::kParentUuid, parent).Text(track_field::kName, name));
}

PerfettoWriter::Track PerfettoWriter::AddCounter(Track parent, std::string_view name, Unit unit) {
  return Describe(
      Message()
          .Number(track_field::kParentUuid, parent)
          .Text(track_field::kName, name)
          .Nest(track_field::kCounter, Message().Number(kCounterUnit, static_cast<int>(unit))));
}

void PerfettoWriter::Begin(Track track, const Slice& slice) {
  Message packet;
  auto name = name_ids_.find(slice.name);
  if (name == name_ids_.end()) {
    name = name_ids_.emplace(slice.name, name_ids_.size() + 1).first;
    packet.Nest(packet_field::kInternedData,
                Message().Nest(
                    kInternedEventNames,
                    Message().Number(kInternedId, name->second).Text(kInternedName, slice.name)));
  }
  Message event;
  event.Number(event_field::kType, kSliceBegin)
      .Number(event_field::kNameId, name->second)
      .Text(event_field::kCategories, slice.category);
  if (slice.flow != 0) event.Fixed64(event_field::kFlowIds, slice.flow);
  for (const auto& [key, text] : slice.details) {
    event.Nest(event_field::kDebugAnnotations,
               Message().Text(kAnnotationName, key).Text(kAnnotationString, text));
  }
  WriteEvent(track, slice.start, event, packet);
}

void PerfettoWriter::End(Track track, Time time) {
  Message packet;
  WriteEvent(track, time, Message().Number(event_field::kType, kSliceEnd), packet);
}

void PerfettoWriter::Count(Track counter, Time time, int64_t value) {
  Message packet;
  WriteEvent(
      counter, time,
      Message().Number(event_field::kType, kCounterEvent).Number(event_field::kCounterValue, value),
      packet);
}

PerfettoWriter::Track PerfettoWriter::Describe(Message& descriptor) {
  descriptor.Number(track_field::kUuid, ++last_track_);
  Write(Message().Nest(packet_field::kTrackDescriptor, descriptor));
  return last_track_;
}

void PerfettoWriter::WriteEvent(Track track, Time time, Message& event, Message& packet) {
  event.Number(event_field::kTrackUuid, track);
  Write(packet.Number(packet_field::kTimestamp, time).Nest(packet_field::kTrackEvent, event));
}

void PerfettoWriter::Write(Message& packet) {
  packet.Number(packet_field::kSequenceId, 1)
      .Number(packet_field::kSequenceFlags, is_first_packet_ ? kStateCleared : kNeedsState);
  is_first_packet_ = false;
  out_ << Message().Nest(kTracePacket, packet).bytes();
}

}  // namespace gpurewind::inline trace::formats
