#include "viewer/model/workspace.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "trace/formats/open_trace.h"
#include "viewer/model/details.h"

namespace gpurewind::viewer {
namespace {

// Keeps events at the very ends clear of the frame.
constexpr double kTimeMargin = 0.015;
// A part that is more than this share of everything is no clearer than everything.
constexpr double kMaxPart = 0.5;
// A selection is too thin to see below this share of the window.
constexpr double kThinnest = 0.004;

std::filesystem::path FileName(const std::filesystem::path& path) {
  return path.has_filename() ? path.filename() : path.parent_path().filename();
}

// The file's name, or its whole path if another has the same name.
std::string ShortName(const std::filesystem::path& path,
                      const std::vector<std::filesystem::path>& all) {
  const bool is_unique = std::ranges::count(all, FileName(path), FileName) == 1;
  return Printable((is_unique ? FileName(path) : path).string());
}

// On the device that failed, or else on the one that its neighbour shows.
std::shared_ptr<Column> MakeColumn(const std::shared_ptr<const Document>& document,
                                   const Column* neighbour) {
  std::optional<size_t> choice = document->FailedChoice();
  if (!choice && neighbour) choice = document->ChoiceLike(neighbour->timeline().subject);
  return std::make_shared<Column>(document, choice.value_or(document->FirstBusyChoice()));
}

TimeWindow Around(Interval time, double length) {
  const double middle = time.start + time.length() / 2.0;
  return {middle - length / 2, middle + length / 2};
}

}  // namespace

std::string Loading::Describe() const {
  constexpr const char* kVerbs[kStages] = {"Reading", "Diagnosing", "Preparing"};
  const int stage = std::min<int>(stages_done, kStages * names.size() - 1);
  const std::string words = fmt::format("{} {}", kVerbs[stage % kStages], names[stage / kStages]);
  return names.size() == 1 ? words
                           : fmt::format("{} ({} of {})", words, stage / kStages + 1, names.size());
}

Workspace::Workspace(Selection selection)
    : selection_(std::move(selection)),
      tasks_([this](const std::string& what) { errors_.push_back(Printable(what)); }) {}

void Workspace::Open(const std::vector<std::filesystem::path>& paths, Opening opening,
                     const std::function<void()>& then) {
  if (paths.empty()) return;
  errors_.clear();
  const auto loading = loading_ = std::make_shared<Loading>();
  for (const auto& path : paths) loading->names.push_back(ShortName(path, paths));
  const auto load = [this, paths, opening, loading, then, selection = selection_]() -> Tasks::Then {
    std::vector<std::shared_ptr<Column>> opened;
    std::vector<std::string> errors;
    for (int i = 0; i < std::ssize(paths); ++i) {
      loading->stages_done = i * Loading::kStages;
      Result<Trace> trace = OpenTrace(paths[i], {selection});
      if (!trace.ok()) {
        errors.push_back(Printable(trace.status().message()));
        continue;
      }
      ++loading->stages_done;
      const auto document = MakeDocument(loading->names[i], paths[i], std::move(*trace), selection);
      ++loading->stages_done;
      opened.push_back(MakeColumn(document, opened.empty() ? nullptr : opened.front().get()));
    }
    return [this, opening, loading, opened, errors, then] {
      if (loading != loading_) return;
      loading_.reset();
      errors_ = errors;
      if (!opened.empty()) {
        if (opening == Opening::kInstead) columns_.clear();
        Adopt(opened);
      }
      if (then) then();
    };
  };
  tasks_.Start(load, [this] { loading_.reset(); });
}

void Workspace::Add(const std::string& name, Trace trace) {
  Adopt({MakeColumn(MakeDocument(name, name, std::move(trace)),
                    columns_.empty() ? nullptr : columns_.front().get())});
}

void Workspace::Adopt(const std::vector<std::shared_ptr<Column>>& columns) {
  for (const std::shared_ptr<Column>& column : columns) {
    columns_.push_back(column);
    column->CheckAdvice(tasks_);
  }
  const auto failed =
      std::ranges::find_if(columns_, [](const auto& each) { return each->failure().has_value(); });
  active_ = failed == columns_.end() ? 0 : failed - columns_.begin();
  Rescale();
  Fit();
  GoToFailure();
}

void Workspace::Close(size_t column) {
  columns_.erase(columns_.begin() + column);
  active_ = 0;
  Rescale();
}

void Workspace::Finish() {
  do {
    tasks_.Wait();
    tasks_.Collect();
  } while (tasks_.busy());
  Rescale();
}

void Workspace::Choose(size_t choice, const std::function<void()>& then) {
  const Subject wanted = active().document().choices[choice].subject;
  for (const std::shared_ptr<Column>& column : columns_) {
    if (column.get() == &active()) {
      column->Choose(tasks_, choice, then);
    } else if (const std::optional<size_t> match = column->document().ChoiceLike(wanted)) {
      column->Choose(tasks_, *match);
    }
  }
}

void Workspace::GoTo(const analysis::Place& place) {
  const std::shared_ptr<Column> column = columns_[active_];
  const Document& document = column->document();
  const bool is_shown = place.process == column->timeline().process && place.device == kNoDevice;
  const std::optional<size_t> choice = is_shown ? std::nullopt : document.ChoiceAt(place);
  Choose(choice.value_or(column->chosen()), [this, column, place] {
    if (!place.time) return;
    const Timeline& timeline = column->timeline();
    const std::vector<Time>& origins = column->document().clock.origins;
    column->MoveCursor(*place.time -
                       (place.process < origins.size() ? origins[place.process] : timeline.origin));
    const Time time = column->cursor();
    column->Select(ItemAt(timeline, time));
    const double length =
        std::min(LeadUpTo(timeline, time).length(), WholeOf(*column).length() / 2);
    Show(*column, Around({time, time}, std::max(length, 1e-4 * WindowOf(*column).length())));
  });
}

void Workspace::GoToFailure() {
  const std::shared_ptr<Column> column = columns_[active_];
  Choose(column->document().FailedChoice().value_or(column->chosen()), [this, column] {
    const std::optional<Time> failure = column->failure();
    if (!failure) return;
    column->MoveCursor(*failure);
    const Timeline& timeline = column->timeline();
    TimeWindow window = LeadUpTo(timeline, *failure);
    // The end of the process belongs in the picture, unless it came much later.
    const double end = timeline.known_until + 0.1 * window.length();
    if (end - window.start < 4 * window.length()) window.end = std::max(window.end, end);
    const analysis::VerdictKind kind = column->verdict().kind;
    // A hang is all the time from the failure to the end.
    if (kind == analysis::VerdictKind::kMissingRank ||
        kind == analysis::VerdictKind::kCollectiveMismatch ||
        kind == analysis::VerdictKind::kHostHang) {
      const auto wait = static_cast<double>(timeline.known_until - *failure);
      return Show(*column, {std::min(window.start, *failure - 0.6 * wait),
                            std::max(window.end, *failure + 1.1 * wait)});
    }
    // Memory that leaks takes the whole run to run out.
    const bool is_slow = kind == analysis::VerdictKind::kLeak ||
                         kind == analysis::VerdictKind::kHostOom ||
                         kind == analysis::VerdictKind::kShmFull;
    if (is_slow || window.length() > kMaxPart * WholeOf(*column).length()) return Fit();
    Show(*column, window);
  });
}

void Workspace::ZoomToSelection() {
  if (const std::optional<Interval> time = active().selected_time()) {
    Show(active(), Around(*time, std::max(1.3 * time->length(), 1000.0)));
  }
}

void Workspace::RevealSelection() {
  const std::optional<Interval> time = active().selected_time();
  if (!time) return;
  const TimeWindow window = WindowOf(active());
  if (time->length() > 0 && time->length() < kThinnest * window.length()) {
    Show(active(), Around(*time, 20.0 * time->length()));
  } else if (time->start < window.start || time->end > window.end) {
    Show(active(), Around(*time, std::max(window.length(), 1.3 * time->length())));
  }
}

double Workspace::Stretch(const Column& column) const {
  const Timeline& timeline = column.timeline();
  return timeline.timed ? 1 : std::max<Time>(timeline.extent.end, 1) / scales_.extent.end;
}

void Workspace::Show(const Column& column, TimeWindow window) {
  window_ = Stretched(window, 1 / Stretch(column)).Zoomed(0.5, 1, whole_);
}

void Workspace::Rescale() {
  scales_ = ScalesOf(columns_);
  const TimeWindow whole{scales_.extent.TimeAt(-kTimeMargin),
                         scales_.extent.TimeAt(1 + kTimeMargin)};
  // A job that runs ahead dies long before its replay ends, and would shrink to a sliver.
  const bool follows = window_ == whole_ && whole.length() < 2 * whole_.length();
  if (std::exchange(whole_, whole) != whole) window_ = follows ? whole : window_.Panned(0, whole);
}

}  // namespace gpurewind::viewer
