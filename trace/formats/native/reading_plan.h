// Decides how much of each source is read, and when, so that no trace is too long to open.
#pragma once

#include "trace/formats/native/native.h"
#include "trace/formats/native/source_index.h"

namespace gpurewind {

// A trace that is too long to hold, or of which few ranks are wanted, is read twice. First comes an
// outline of every process, from which ranks, attempts and clocks are settled; then each process.
class ReadingPlan {
 public:
  ReadingPlan(SourceIndex& index, const ReadOptions& options);

  const std::vector<StoredSource>& sources() const { return sources_; }

  void ReadFirst(size_t source, SourceReader& reader, Names& names);
  // Takes the trace that was assembled from those, and leaves the selected part.
  Status Complete(Trace& trace, std::string_view name);

 private:
  void LimitTo(const std::vector<size_t>& sources);
  void Read(size_t source, SourceReader& reader, Names& names);
  void ReadAgain(size_t source, Time shift, Process& process, Names& names);
  Status CompleteOutline(Trace& trace, std::string_view name);

  SourceIndex& index_;
  const ReadOptions& options_;
  std::vector<StoredSource> sources_;
  std::vector<size_t> wanted_starts_;
  std::vector<size_t> starts_;  // later than wanted, where memory would not do
  bool reads_twice_ = false;
};

}  // namespace gpurewind
