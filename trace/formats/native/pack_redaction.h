// Redacts a trace one chunk at a time, so that its length does not matter. Each record keeps its
// place and its sequence number; only texts and captured data change.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "schema/chunks/chunk.h"
#include "trace/formats/native/redact.h"
#include "trace/model/names.h"

namespace gpurewind::inline trace {

class ChunkRedactor {
 public:
  // Hosts must be known before any text that names them.
  void LearnHost(std::string_view name) { redactor_.Host(name); }
  void LearnHostsIn(std::string_view chunks);

  // Takes a file, or a part of one that begins and ends with a chunk.
  Status Redact(std::string_view chunks, const std::function<Status(std::string_view)>& write);

  // Whether LearnHostsIn has met more than a pack's own notes.
  bool has_seen_records() const;
  // What the trace lacked already, as it was worded there.
  const std::set<std::string>& losses() const { return losses_; }

 private:
  using Change = std::string (Redactor::*)(std::string_view);

  // A Blob does not say what kind of text it is, and one may serve as a command and as a name. So
  // each is left empty, and each record that uses one gets a new one, defined before its chunk.
  struct SourceTexts {
    std::unordered_map<uint32_t, StringId> originals;  // by Blob
    std::unordered_set<StringId> defined;              // since the last checkpoint began or ended
    bool has_dropped_captures = false;
    bool is_closing = false;  // its texts are then only the stems of files
  };

  schema::Chunk Redacted(const schema::Chunk& chunk);
  void Append(const schema::RecordView& record, schema::Slice& slice);
  template <typename... Kinds>
  bool AppendNamed(const schema::RecordView& record, schema::Slice& slice);
  void AppendRare(const schema::RecordView& record, schema::Slice& slice);
  void AppendStack(const schema::RecordView& record, schema::Slice& slice);
  void AppendLengths(schema::Attachment attachment, std::string_view bytes, schema::Slice& slice);
  std::string LikeDamage(std::string_view damaged);

  std::string Original(uint32_t blob) const;
  uint32_t Changed(uint32_t blob, Change change = &Redactor::Name);
  uint32_t Defined(StringId text);
  uint32_t Defined(std::string_view text) { return Defined(names_.Intern(text)); }

  Redactor redactor_;
  Names names_;  // the ids of redacted texts are those of their new Blobs
  std::unordered_map<StringId, StringId> redacted_names_;
  std::map<uint64_t, schema::Source> redacted_sources_;  // by the key in a chunk's header
  std::map<schema::Source, SourceTexts> sources_;
  std::set<std::string> losses_;
  // Of the chunk in hand.
  SourceTexts* source_ = nullptr;
  schema::Slice definitions_;
};

}  // namespace gpurewind::inline trace
