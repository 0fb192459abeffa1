// A trace, with all that holds for the whole of it. It never changes, so any thread may read it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "analysis/diagnose/verdict.h"
#include "analysis/report/report.h"
#include "trace/formats/native/selection.h"
#include "viewer/model/ranks.h"
#include "viewer/model/timeline.h"

namespace gpurewind::viewer {

struct Choice {
  Subject subject;
  std::string label;  // "rank 3, GPU 0"
};

struct Document {
  std::string name;
  std::string path;
  Trace trace;
  Selection selection;  // of the file at `path`
  TraceClock clock;
  analysis::Report report;  // its advice is not checked by replay
  Ranks ranks;
  std::vector<Choice> choices;  // never empty

  // Of the place's process, and of its device if it names one.
  std::optional<size_t> ChoiceAt(const analysis::Place& place) const;
  // With the same rank and device as a subject of another trace.
  std::optional<size_t> ChoiceLike(Subject other) const;
  // Where the verdict points, or else the first to fail.
  std::optional<size_t> FailedChoice() const;
  size_t FirstBusyChoice() const;
};

std::shared_ptr<const Document> MakeDocument(std::string name, std::string path, Trace trace,
                                             Selection selection = {});

// The result keeps `owner`, which holds the trace, alive.
std::shared_ptr<const Timeline> ShareTimeline(std::shared_ptr<const void> owner, Timeline timeline);

}  // namespace gpurewind::viewer
