// The traces on screen, and what they share: one time window and one set of vertical scales.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "trace/formats/native/selection.h"
#include "viewer/model/scales.h"

namespace gpurewind::viewer {

struct Loading {
  static constexpr int kStages = 3;  // of each file: reading, diagnosing, preparing

  std::vector<std::string> names;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
  std::atomic<int> stages_done = 0;

  // "Reading run.rewind (1 of 2)".
  std::string Describe() const;
  float Fraction() const { return static_cast<float>(stages_done) / (kStages * names.size()); }
};

class Workspace {
 public:
  enum class Opening { kInstead, kBeside };

  // Only the selection is read of any trace that it opens.
  explicit Workspace(Selection selection = {});
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // In the background. A file that cannot be read becomes an error, and what is shown stays.
  void Open(const std::vector<std::filesystem::path>& paths, Opening opening,
            const std::function<void()>& then = {});
  void Add(const std::string& name, Trace trace);
  void Close(size_t column);

  // Follows what the columns now hold. Call it before each frame.
  void Rescale();
  // Collects the tasks until none is left running.
  void Finish();

  // These act on the active column. Others follow a choice, if they have its rank and device.
  void Choose(size_t choice, const std::function<void()>& then = {});
  void GoTo(const analysis::Place& place);
  void GoToFailure();
  void ZoomToSelection();
  // Moves the window if it does not show the selection, and zooms in if that is too thin to see.
  void RevealSelection();

  void Zoom(double fraction, double factor) { window_ = window_.Zoomed(fraction, factor, whole_); }
  void Pan(double fraction) { window_ = window_.Panned(fraction, whole_); }
  void Fit() { window_ = whole_; }

  // The same for all columns, except that a mere order of events is stretched to the others' time.
  TimeWindow WindowOf(const Column& column) const { return Stretched(window_, Stretch(column)); }
  TimeWindow WholeOf(const Column& column) const { return Stretched(whole_, Stretch(column)); }

  const std::vector<std::shared_ptr<Column>>& columns() const { return columns_; }
  Column& active() const { return *columns_[active_]; }
  void Activate(size_t column) { active_ = column; }
  const Scales& scales() const { return scales_; }
  Tasks& tasks() { return tasks_; }
  const Loading* loading() const { return loading_.get(); }
  const std::vector<std::string>& errors() const { return errors_; }
  void DismissErrors() { errors_.clear(); }

 private:
  static TimeWindow Stretched(TimeWindow window, double by) {
    return {window.start * by, window.end * by};
  }
  double Stretch(const Column& column) const;
  void Show(const Column& column, TimeWindow window);
  void Adopt(const std::vector<std::shared_ptr<Column>>& columns);

  Selection selection_;
  Tasks tasks_;
  std::vector<std::shared_ptr<Column>> columns_;
  size_t active_ = 0;
  std::shared_ptr<Loading> loading_;
  std::vector<std::string> errors_;
  Scales scales_;
  TimeWindow whole_;
  TimeWindow window_;
};

}  // namespace gpurewind::viewer
