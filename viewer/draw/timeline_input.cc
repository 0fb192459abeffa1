// What the mouse does in a TimelineView.
#include <algorithm>

#include "viewer/draw/ranks_panel.h"
#include "viewer/draw/shortcuts.h"
#include "viewer/draw/timeline_view.h"

namespace gpurewind::viewer {
namespace {

double TimeAtX(const TimeWindow& window, const Box& data, float x) {
  return window.TimeAt(std::clamp<double>((x - data.left) / data.width(), 0, 1));
}

size_t ActiveIndex(const Workspace& workspace) {
  const auto& columns = workspace.columns();
  return std::ranges::find(columns, &workspace.active(), &std::shared_ptr<Column>::get) -
         columns.begin();
}

}  // namespace

void TimelineView::HandleWheel(const Scene& scene, const Layout& layout) {
  const ImGuiIO& io = ImGui::GetIO();
  const bool is_hovered = ImGui::IsWindowHovered(ImGuiHoveredFlags_AllowWhenBlockedByActiveItem);
  pointer_ = is_hovered ? std::optional(io.MousePos) : std::nullopt;
  pointer_column_.reset();
  pointer_fraction_.reset();
  for (size_t i = 0; pointer_ && i < scene.workspace.columns().size(); ++i) {
    if (!ColumnBox(scene, layout.area, i).Contains(*pointer_)) continue;
    pointer_column_ = i;
    const Box data = DataBox(scene, layout, i, {layout.axis.top, layout.body.bottom});
    if (data.Contains(*pointer_)) pointer_fraction_ = (pointer_->x - data.left) / data.width();
  }
  if (pending_zoom_ != 1) {
    scene.workspace.Zoom(pointer_fraction_.value_or(0.5), std::exchange(pending_zoom_, 1));
  }
  if (!pointer_column_ && !(pointer_ && Scrollbar(scene, layout).Contains(*pointer_))) return;
  if (io.MouseWheelH != 0) scene.workspace.Pan(-io.MouseWheelH * kPanStep);
  if (io.MouseWheel == 0) return;

  const std::optional<Row>& ranks = layout.sections[kRanks];
  const bool is_on_hidden_ranks =
      ranks && ranks->Contains(pointer_->y) &&
      ranks->bottom - ranks->top < scene.workspace.scales().ranks * RankHeight(scene.painter);
  if (pointer_fraction_ && !io.KeyShift) {
    scene.workspace.Zoom(*pointer_fraction_, std::pow(kZoomStep, io.MouseWheel));
  } else if (is_on_hidden_ranks) {
    first_rank_ -= 3 * io.MouseWheel;
  } else {
    scroll_ -= scene.painter.Px(48) * io.MouseWheel;
  }
}

void TimelineView::BeginDrag(const Scene& scene, const Layout& layout) {
  const bool is_right = ImGui::IsMouseClicked(ImGuiMouseButton_Right);
  if (drag_ || !pointer_ || (!is_right && !ImGui::IsMouseClicked(ImGuiMouseButton_Left))) return;
  Drag drag{Gesture::kClick, is_right ? ImGuiMouseButton_Right : ImGuiMouseButton_Left, *pointer_,
            *pointer_};
  if (Scrollbar(scene, layout).Contains(*pointer_)) {
    drag.gesture = Gesture::kScrollbar;
  } else if (!pointer_column_) {
    return;
  } else {
    scene.workspace.Activate(*pointer_column_);
    drag.start_time =
        scene.workspace.WindowOf(scene.workspace.active()).TimeAt(pointer_fraction_.value_or(0));
    if (DataBox(scene, layout, *pointer_column_, layout.overview).Contains(*pointer_)) {
      drag.gesture = Gesture::kOverview;
    } else if (pointer_fraction_ && (is_right || ImGui::GetIO().KeyShift)) {
      drag.gesture = Gesture::kSelect;
    } else if (pointer_fraction_ && layout.axis.Contains(pointer_->y)) {
      drag.gesture = Gesture::kScrub;
    }
  }
  drag_ = drag;
}

bool TimelineView::ContinueDrag(const Scene& scene, const Layout& layout) {
  if (!drag_) return false;
  Workspace& workspace = scene.workspace;
  Column& column = workspace.active();
  const Box data = DataBox(scene, layout, ActiveIndex(workspace), layout.body);
  const ImVec2 now = ImGui::IsMousePosValid() ? ImGui::GetIO().MousePos : drag_->last;
  const TimeWindow window = workspace.WindowOf(column);
  const double time = TimeAtX(window, data, now.x);
  const float travel = std::hypot(now.x - drag_->start.x, now.y - drag_->start.y);
  const bool has_moved = travel > scene.painter.Px(4);
  if (drag_->gesture == Gesture::kClick && has_moved) drag_->gesture = Gesture::kPan;

  switch (drag_->gesture) {
    case Gesture::kClick:
      break;
    case Gesture::kPan:
      workspace.Pan((drag_->last.x - now.x) / data.width());
      scroll_ += drag_->last.y - now.y;
      break;
    case Gesture::kSelect:
      if (!has_moved) break;
      dragged_range_ = {std::llround(std::min(time, drag_->start_time)),
                        std::llround(std::max(time, drag_->start_time))};
      break;
    case Gesture::kScrub:
      if (std::llround(time) != column.cursor()) column.MoveCursor(std::llround(time));
      break;
    case Gesture::kOverview:
      workspace.Pan(window.FractionOf(TimeAtX(workspace.WholeOf(column), data, now.x)) - 0.5);
      break;
    case Gesture::kScrollbar:
      scroll_ = (now.y - data.top) / data.height() * layout.content_height - data.height() / 2;
      break;
  }
  if (drag_->gesture != Gesture::kClick) drag_->last = now;
  // Only now, since the last movement can come in the same frame as the release.
  if (ImGui::IsMouseDown(drag_->button)) return false;
  if (const auto range = std::exchange(dragged_range_, std::nullopt);
      range && range->length() > 0) {
    column.SelectRange(workspace.tasks(), *range);
    scene.controls.Open(Tab::kDetails);
  }
  return std::exchange(drag_, std::nullopt)->gesture == Gesture::kClick;
}

void TimelineView::Click(const Scene& scene, const Layout& layout, const Overlay& overlay) {
  if (!pointer_ || !pointer_column_) return;
  Workspace& workspace = scene.workspace;
  Column& column = workspace.active();
  const float y = pointer_->y;
  for (int section = 0; section < kSections && layout.body.Contains(y); ++section) {
    const std::optional<Row>& row = layout.sections[section];
    if (row && Row{row->top - TitleHeight(scene.painter), row->top}.Contains(y)) {
      is_folded_[section] = !is_folded_[section];
      return;
    }
  }
  if (overlay.hovered_process) return workspace.GoTo({.process = *overlay.hovered_process});
  if (overlay.hovered_mark) return column.MoveCursor(*overlay.hovered_mark);
  if (!pointer_fraction_) return;

  const TimeWindow window = workspace.WindowOf(column);
  const double width = DataBox(scene, layout, *pointer_column_, layout.body).width();
  column.MoveCursor(Snap(column.timeline(), {window.TimeAt(*pointer_fraction_),
                                             window.TimeAt(*pointer_fraction_ + 1 / width)}));
  column.Select(overlay.hovered_item);
  if (overlay.hovered_item) {
    scene.controls.Open(Tab::kDetails);
    if (ImGui::GetIO().MouseClickedLastCount[ImGuiMouseButton_Left] == 2)
      workspace.ZoomToSelection();
  } else if (const std::optional<Row>& memory = layout.sections[kMemory];
             memory && memory->Contains(y) && !column.timeline().history.empty()) {
    scene.controls.Open(Tab::kMemory);
  }
}

}  // namespace gpurewind::viewer
