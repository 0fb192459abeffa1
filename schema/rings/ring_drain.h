#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "schema/chunks/chunk.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::schema {

// Turns a session's rings into chunks. A ring advances only after its chunk is stored, so a kill
// at any moment repeats records and never loses them. Secrets in their texts are masked.
class RingDrain {
 public:
  using Store = std::function<Status(const Chunk&)>;

  enum class Mode {
    kConsume,  // advance the rings, and remove those of ended processes
    kPeek,     // leave everything as it is
  };

  RingDrain(std::filesystem::path ring_folder, std::string session, std::string host,
            Mode mode = Mode::kConsume);

  // Stores all that is new. After a failure the same records are offered again.
  // A running process's trickle of records may wait for `patience`, as small chunks compress badly.
  Status Drain(const Store& store, Time patience = 0);

  // As of the last Drain.
  bool has_writers() const { return !writers_.empty(); }
  // Those that the last Drain stored the last of.
  const std::vector<Source>& ended() const { return ended_; }
  // How full the fullest ring was at the last Drain, from 0 to 1.
  double pressure() const { return pressure_; }

 private:
  struct Writer {
    Source source;
    MappedFile log;
    std::map<uint32_t, MappedFile> rings;
    std::vector<Time> progress = std::vector<Time>(kProgressWords);
    // Stored once so far. A second copy keeps one damaged chunk from costing later ones their
    // names.
    std::optional<Slice> fresh_definitions;
    std::optional<MappedFile> bulk;
    Slice markers{kDefinitionRing, kUnnumberedSequence};  // seen, and not yet stored
    std::map<uint32_t, std::string> tallies;              // by ring, as last stored
    Time tallies_due = 0;
    Time last_record = Now();
  };

  void FindNewFiles();
  bool HasEnded(const std::string& stem, const Writer& writer) const;
  static void NoteProgress(Writer& writer);
  static bool CanWait(const Writer& writer, Time patience);
  Status DrainWriter(Writer& writer, const Store& store);
  Status DrainBudget(const Store& store);
  void Remove(const std::string& stem, const Writer& writer);

  std::filesystem::path folder_;
  std::string session_;
  std::string host_;
  Mode mode_;
  std::optional<MappedFile> budget_;
  int64_t lost_records_stored_ = 0;
  std::map<std::string, Writer> writers_;
  bool has_new_writers_ = false;
  std::vector<Source> ended_;
  double pressure_ = 0;
};

}  // namespace gpurewind::schema
