#include "schema/chunks/source_writer.h"

#include <algorithm>

#include "base/secrets/secrets.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::schema {
namespace {

constexpr size_t kFlushAt = 4 << 20;

}  // namespace

uint32_t SourceWriter::Text(std::string_view text) {
  if (text.empty()) return 0;
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  const auto id = static_cast<uint32_t>(texts_.size() + 1);
  texts_.emplace(text, id);
  Write(kDefinitionRing, Blob(id), MaskSecrets(text));
  return id;
}

Slice& SourceWriter::SliceFor(uint32_t ring) {
  // In ring order, which puts definitions before their use.
  const auto slice = std::ranges::lower_bound(chunk_.slices, ring, {}, &Slice::ring);
  if (slice != chunk_.slices.end() && slice->ring == ring) return *slice;
  return *chunk_.slices.insert(slice, {ring, next_sequence_[ring]});
}

Status SourceWriter::Flush() {
  if (chunk_.slices.empty()) return {};
  RETURN_IF_ERROR(store_(chunk_));
  // A second copy keeps one damaged chunk from costing later ones their names.
  if (chunk_.slices.front().ring == kDefinitionRing) {
    chunk_.slices.resize(1);
    RETURN_IF_ERROR(store_(chunk_));
  }
  chunk_.slices.clear();
  pending_bytes_ = 0;
  return {};
}

Status SourceWriter::FlushIfLarge() { return pending_bytes_ >= kFlushAt ? Flush() : Status(); }

}  // namespace gpurewind::schema
