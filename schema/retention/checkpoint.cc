#include "schema/retention/checkpoint.h"

#include <algorithm>

#include "base/lists/step_names.h"
#include "base/lists/trend_names.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::schema {
namespace {

// Blob ids that no process counts up to.
constexpr uint32_t kFirstTrendName = 0xFFFF'FF00;
// Calls and ranges whose ends were never written must not pile up.
constexpr size_t kMaxOpen = 64;
constexpr size_t kCheckpointChunkTarget = 16 << 20;

template <typename T>
Slice SliceOf(uint32_t ring, uint64_t sequence, const T& record, std::string_view tail = {}) {
  Slice slice{ring, sequence};
  slice.Append(record, tail);
  return slice;
}

}  // namespace

void Checkpointer::Follow(const Chunk& chunk) {
  for (const Slice& slice : chunk.slices) {
    Ring& ring = rings_[slice.ring];
    const bool numbered = slice.first_sequence < kUnnumberedSequence;
    if (numbered && slice.first_sequence > ring.next_sequence) {
      lasting_.Add(Gap(last_time_, last_time_,
                       static_cast<int64_t>(slice.first_sequence - ring.next_sequence), 0,
                       GapKind::LostRecords));
      ring.open_calls.clear();
      ring.open_ranges.clear();
      ring.next_sequence = slice.first_sequence;
    }
    slice.ForEach([&](const RecordView& record) {
      if (numbered) {
        if (record.sequence < ring.next_sequence) return;
        ring.next_sequence = record.sequence + 1;
      }
      Follow(record, slice.ring, ring);
    });
  }
  work_.ForgetFinished();
  if (chunk.complete_until != 0) memory_.FoldBefore(chunk.complete_until);
}

void Checkpointer::Follow(const RecordView& record, uint32_t number, Ring& ring) {
  if (const auto entry = record.As<CallEntry>()) {
    if (ring.open_calls.size() == kMaxOpen) ring.open_calls.erase(ring.open_calls.begin());
    ring.open_calls.emplace_back(record.sequence, *entry);
    NoteTime(entry->time());
  } else if (const auto result = record.As<CallResult>()) {
    if (ring.open_calls.empty() || ring.open_calls.back().first != result->entry()) return;
    const ReturnedCall call{ring.open_calls.back().second, *result, number};
    work_.Add(call);
    lengths_.Add(call);
    ring.open_calls.pop_back();
    NoteTime(result->time());
  } else if (const auto activity = record.As<Activity>()) {
    work_.Add(*activity);
    lengths_.Add(*activity);
  } else if (auto change = record.As<MemoryChange>()) {
    if (change->thread() == 0) change->mutate_thread(number);
    memory_.Add(*change);
    NoteTime(change->time());
  } else if (const auto begin = record.As<RangeBegin>()) {
    Begin(*begin, record.sequence, ring);
  } else if (const auto end = record.As<RangeEnd>()) {
    End(*end, ring);
  } else if (const auto progress = record.As<StreamProgress>()) {
    work_.Add(*progress);
  } else if (const auto collective = record.As<CollectiveCall>()) {
    work_.Add(*collective);
  } else {
    FollowRare(record, number, ring);
  }
}

void Checkpointer::FollowRare(const RecordView& record, uint32_t number, Ring& ring) {
  lasting_.Add(record);
  if (const auto blob = record.As<Blob>()) {
    const std::string_view text = record.payload.substr(sizeof(Blob));
    if (blob->id() == kInlineText) {
      inline_text_ = text;
    } else if (NamesTrainingStep(text)) {
      step_names_.insert(blob->id());
    }
  } else if (const auto scope = record.As<Scope>()) {
    memory_.trends().CountAs(scope->id(), scope->stack() != 0 ? scope->stack() : scope->outer());
  } else if (const auto mark = record.As<StepMark>()) {
    const std::pair step(mark->unit(), mark->number());
    if (std::exchange(last_mark_, step) != step) EndStep(mark->unit(), mark->time());
  } else if (const auto thread = record.As<ThreadStart>()) {
    ring.thread = SliceOf(number, kUnnumberedSequence, *thread);
  } else if (const auto stream = record.As<StreamInfo>()) {
    work_.Add(*stream);
  } else if (const auto reading = record.As<Reading>()) {
    NoteTime(reading->time());
  } else if (const auto start = record.As<ProcessStart>()) {
    NoteTime(start->time());
  }
}

void Checkpointer::Begin(const RangeBegin& begin, uint64_t sequence, Ring& ring) {
  if (ring.open_ranges.size() == kMaxOpen) ring.open_ranges.erase(ring.open_ranges.begin());
  const bool is_inline = begin.name() == kInlineText;
  const bool is_step =
      begin.kind() == RangeKind::Annotation &&
      (is_inline ? NamesTrainingStep(inline_text_) : step_names_.contains(begin.name())) &&
      std::ranges::none_of(ring.open_ranges, &OpenRange::is_step);
  ring.open_ranges.push_back({begin, sequence, is_step, is_inline ? inline_text_ : ""});
}

void Checkpointer::End(const RangeEnd& end, Ring& ring) {
  const auto range = std::ranges::find(ring.open_ranges, end.begin(), &OpenRange::sequence);
  if (range == ring.open_ranges.end()) return;
  if (range->is_step) EndStep(StepUnit::Range, end.time());
  ring.open_ranges.erase(range);
  NoteTime(end.time());
}

void Checkpointer::EndStep(StepUnit unit, Time time) {
  step_unit_ = std::max(step_unit_, unit);
  if (unit == step_unit_) memory_.EndStep(time);
}

void Checkpointer::NoteTime(Time time) {
  first_time_ = std::min(first_time_, time);
  last_time_ = std::max(last_time_, time);
}

// All that needs no thread.
Slice Checkpointer::Summary() {
  Slice slice{kDefinitionRing, kUnnumberedSequence};
  lasting_.AppendTo(slice);
  slice.Append(
      Gap(std::min(first_time_, last_time_), last_time_, kUnknownSize, 0, GapKind::Trimmed));

  uint32_t id = kFirstTrendName;
  for (const char* name : trend::kNames) slice.Append(Blob(id++), name);
  for (Trend& point : memory_.trends().Points()) {
    point.mutate_name(kFirstTrendName + point.name());
    slice.Append(point);
  }
  if (const int64_t steps = memory_.trends().steps(); steps > 0) {
    slice.Append(Blob(id), trend::kSteps);
    slice.Append(Trend(last_time_, steps, steps, 0, id, 0, kNoDevice));
  }
  if (const std::vector<MeasuredLength> lengths = lengths_.Lengths(); !lengths.empty()) {
    slice.Append(Blob(++id), kMeasuredLengths);
    slice.Append(Attachment(last_time_, 0, id), BytesOf(lengths));
  }
  memory_.held().CompletePoolFrees();
  for (const MemoryChange& change : memory_.held().Changes(last_time_)) slice.Append(change);
  return slice;
}

// Each record has its own number, which the record that ends it will name.
std::vector<Slice> Checkpointer::WorkUnderWay() const {
  std::vector<Slice> slices;
  for (const auto& [number, ring] : rings_) {
    if (!ring.thread.records.empty()) slices.push_back(ring.thread);
  }
  for (const ReturnedCall& call : work_.Launches()) {
    if (slices.empty() || slices.back().ring != call.ring ||
        slices.back().first_sequence >= kUnnumberedSequence) {
      slices.push_back({call.ring, 0});
    }
    // Both halves are here, so any numbers will do.
    Slice& slice = slices.back();
    CallResult result = call.result;
    result.mutate_entry(slice.records.size() /
                        (FramedSize(sizeof(CallEntry)) + FramedSize(sizeof(CallResult))) * 2);
    slice.Append(call.entry);
    slice.Append(result);
  }
  for (const auto& [number, ring] : rings_) {
    for (const OpenRange& range : ring.open_ranges) {
      if (!range.inline_name.empty()) {
        slices.push_back(
            SliceOf(number, kUnnumberedSequence, Blob(kInlineText), range.inline_name));
      }
      slices.push_back(SliceOf(number, range.sequence, range.begin));
    }
    for (const auto& [sequence, entry] : ring.open_calls) {
      slices.push_back(SliceOf(number, sequence, entry));
    }
    slices.push_back({number, ring.next_sequence});
  }
  Slice& rest = slices.emplace_back(kDefinitionRing, kUnnumberedSequence);
  for (const CollectiveCall& collective : work_.Collectives()) rest.Append(collective);
  for (const MemoryChange& change : memory_.recent()) rest.Append(change);
  return slices;
}

std::vector<Chunk> Checkpointer::Checkpoint(const Chunk& like) {
  const Chunk empty{.source = like.source,
                    .clock_offset = like.clock_offset,
                    .slices = {{kDefinitionRing, kUnnumberedSequence}},
                    .flags = Bit(ChunkFlag::kCheckpoint),
                    .complete_until = last_time_};
  std::vector<Chunk> chunks = {empty};
  Summary().ForEach([&](const RecordView& record) {
    if (chunks.back().slices[0].records.size() >= kCheckpointChunkTarget) chunks.push_back(empty);
    chunks.back().slices[0].AppendRaw(record.kind, record.payload);
  });
  std::ranges::move(WorkUnderWay(), std::back_inserter(chunks.back().slices));
  chunks.front().flags |= Bit(ChunkFlag::kFirstOfCheckpoint);
  chunks.back().flags |= Bit(ChunkFlag::kLastOfCheckpoint);
  return chunks;
}

}  // namespace gpurewind::schema
