#include "viewer/draw/screen.h"

#include <implot.h>

#include <algorithm>

#include "viewer/draw/header.h"
#include "viewer/draw/lanes_panel.h"
#include "viewer/draw/level_panels.h"
#include "viewer/draw/marks_panel.h"
#include "viewer/draw/style.h"

namespace gpurewind {
namespace {

constexpr double kZoomStep = 1.25;
constexpr double kPanStep = 0.1;

// The vertical place of a panel, which is the same in every column.
struct Row {
  float top = 0;
  float bottom = 0;

  bool empty() const { return bottom <= top; }
};

bool Pressed(std::initializer_list<ImGuiKey> keys) {
  return std::ranges::any_of(keys, [](ImGuiKey key) { return ImGui::IsKeyPressed(key); });
}

void DrawEmpty(const Painter& painter, const Column& column, Box box) {
  const auto line = [&](std::string_view text, Face face) {
    painter.CenteredText(box, text, face, kPalette.muted);
    box.top += painter.Px(26);
    box.bottom += painter.Px(26);
  };
  line(column.choices.size() > 1 ? "Nothing to draw for this choice" : "Nothing to draw",
       Face::kTitle);
  line("No GPU operations, and no memory events.", Face::kBody);
  const Process* process = column.timeline.subject.process;
  if (process && !process->collectives.empty()) {
    line("Collectives alone are not drawn.", Face::kBody);
  }
}

void DrawTooltip(const Painter& painter, const std::vector<Readout>& readouts) {
  if (readouts.empty() || !ImGui::BeginTooltip()) return;
  ImGui::PushTextWrapPos(painter.Px(460));
  for (const Readout& readout : readouts) {
    if (&readout != &readouts.front()) ImGui::Separator();
    ImGui::PushFont(painter.Font(Face::kStrong), 0);
    ImGui::TextUnformatted(readout.title.c_str());
    ImGui::PopFont();
    if (!readout.detail.empty()) ImGui::TextUnformatted(readout.detail.c_str());
    float names_width = 0;
    for (const Figure& figure : readout.figures) {
      names_width = std::max(names_width, painter.Width(figure.name, Face::kBody));
    }
    for (const Figure& figure : readout.figures) {
      ImGui::TextDisabled("%s", figure.name.c_str());
      ImGui::SameLine(names_width + painter.Px(22));
      ImGui::TextUnformatted(figure.value.c_str());
    }
  }
  ImGui::PopTextWrapPos();
  ImGui::EndTooltip();
}

}  // namespace

struct Screen::Layout {
  float margin = 0;
  float column_pitch = 0;
  float label_width = 0;
  size_t lane_rows = 0;
  Row header, marks, queue, memory, lanes, axis, hints;

  Box Whole(size_t column, Row row) const {
    const float left = margin + column * column_pitch;
    return {left, row.top, left + column_pitch - margin, row.bottom};
  }
  Box Data(size_t column, Row row) const {
    Box box = Whole(column, row);
    box.left += label_width;
    box.right = std::max(box.right, box.left + 1);
    return box;
  }
  Row body() const { return {marks.top, axis.bottom}; }
};

Screen::Screen(Comparison& comparison, bool is_interactive)
    : comparison_(comparison), is_interactive_(is_interactive) {
  ImGui::CreateContext();
  ImPlot::CreateContext();
  ImGui::GetIO().IniFilename = nullptr;
  fonts_ = LoadFonts();
}

Screen::~Screen() {
  ImPlot::DestroyContext();
  ImGui::DestroyContext();
}

Screen::Layout Screen::Arrange(const Painter& painter) const {
  const ImVec2 size = ImGui::GetIO().DisplaySize;
  const Scales& scales = comparison_.scales();
  Layout layout{.margin = painter.Px(16), .label_width = painter.Px(74)};
  layout.column_pitch = std::floor((size.x - layout.margin) / comparison_.columns().size());

  float y = painter.Px(12);
  const auto take = [&](float above, float height) {
    if (height <= 0) return Row{y, y};
    const float top = y + above;
    y = top + height;
    return Row{top, y};
  };
  float header_height = 0;
  for (const Column& column : comparison_.columns()) {
    header_height =
        std::max(header_height, HeaderHeight(painter, column, layout.Whole(0, {}).width()));
  }
  layout.header = take(0, header_height);
  layout.marks = take(painter.Px(6), MarksHeight(painter, scales));

  const float title = TitleHeight(painter);
  const float axis_height = painter.Px(28);
  layout.hints = {size.y - (is_interactive_ ? painter.Px(24) : 0), size.y};
  const int levels = (scales.queue > 0) + (scales.memory > 0);
  float room = layout.hints.top - axis_height - y - (levels + (scales.lanes > 0)) * title;
  float lanes_height = 0;
  if (scales.lanes > 0) {
    const float share = room * (levels == 0 ? 1.0F : levels == 1 ? 0.5F : 0.34F);
    layout.lane_rows = std::clamp<size_t>(std::max(share / painter.Px(15), 1.0F), 1, scales.lanes);
    const float pitch = std::floor(share / layout.lane_rows);
    lanes_height = layout.lane_rows * std::clamp(pitch, painter.Px(15), painter.Px(28));
  }
  room = std::max(room - lanes_height, levels * painter.Px(30));
  const float queue_height =
      scales.queue > 0 ? std::floor(room * (scales.memory > 0 ? 0.42F : 1.0F)) : 0;
  layout.queue = take(title, queue_height);
  layout.memory = take(title, scales.memory > 0 ? room - queue_height : 0);
  layout.lanes = take(title, lanes_height);
  layout.axis = take(0, axis_height);
  return layout;
}

void Screen::HandleInput(const Layout& layout) {
  const ImGuiIO& io = ImGui::GetIO();
  pointer_ = ImGui::IsWindowHovered() ? std::optional(io.MousePos) : std::nullopt;
  pointer_fraction_.reset();
  float lane_steps = Pressed({ImGuiKey_DownArrow}) - Pressed({ImGuiKey_UpArrow});
  for (size_t i = 0; pointer_ && i < comparison_.columns().size(); ++i) {
    const Box data = layout.Data(i, layout.body());
    if (data.Contains(*pointer_)) {
      pointer_fraction_ = (pointer_->x - data.left) / data.width();
    } else if (layout.Whole(i, layout.lanes).Contains(*pointer_)) {
      lane_steps -= io.MouseWheel;
    }
  }
  const auto hidden_lanes = static_cast<float>(comparison_.scales().lanes - layout.lane_rows);
  first_lane_ = std::clamp(first_lane_ + lane_steps, 0.0F, hidden_lanes);

  if (is_dragging_ && io.MouseDelta.x != 0) {
    comparison_.Pan(-io.MouseDelta.x / layout.Data(0, {}).width());
  }
  // Only now, since the last movement can come in the same frame as the release.
  is_dragging_ &= ImGui::IsMouseDown(ImGuiMouseButton_Left);
  if (pointer_fraction_) {
    is_dragging_ |= ImGui::IsMouseClicked(ImGuiMouseButton_Left);
    if (io.MouseWheel != 0)
      comparison_.Zoom(*pointer_fraction_, std::pow(kZoomStep, io.MouseWheel));
    if (io.MouseWheelH != 0) comparison_.Pan(-io.MouseWheelH * kPanStep);
  }
  if (io.KeyCtrl) return;
  const double focus = pointer_fraction_.value_or(0.5);
  if (Pressed({ImGuiKey_W, ImGuiKey_Equal})) comparison_.Zoom(focus, kZoomStep);
  if (Pressed({ImGuiKey_S, ImGuiKey_Minus})) comparison_.Zoom(focus, 1 / kZoomStep);
  if (Pressed({ImGuiKey_A, ImGuiKey_LeftArrow})) comparison_.Pan(-kPanStep);
  if (Pressed({ImGuiKey_D, ImGuiKey_RightArrow})) comparison_.Pan(kPanStep);
  if (Pressed({ImGuiKey_F, ImGuiKey_Home})) comparison_.Fit();
}

void Screen::DrawColumn(const Painter& painter, const Layout& layout, size_t index,
                        Overlay& overlay) {
  const Column& column = comparison_.columns()[index];
  if (const auto choice = DrawHeader(painter, column, layout.Whole(index, layout.header))) {
    return comparison_.Choose(index, *choice);
  }
  const Timeline& timeline = column.timeline;
  if (timeline.empty()) {
    return DrawEmpty(painter, column,
                     layout.Whole(index, {layout.header.bottom, layout.hints.top}));
  }

  const TimeWindow window = comparison_.WindowOf(column);
  const std::vector<Tick> ticks =
      FittingTimeTicks(painter, timeline, window, layout.Data(index, {}).width());
  const auto panel = [&](Row row) {
    return Panel{painter,
                 timeline,
                 comparison_.scales(),
                 window,
                 ticks,
                 layout.Data(index, row),
                 layout.label_width,
                 pointer_,
                 overlay};
  };
  std::vector<Box> boxes;
  for (const Row row : {layout.queue, layout.memory, layout.lanes}) {
    if (!row.empty()) boxes.push_back(layout.Data(index, row));
  }
  if (!layout.queue.empty()) DrawQueuePanel(panel(layout.queue));
  if (!layout.memory.empty()) DrawMemoryPanel(panel(layout.memory));
  if (!layout.lanes.empty()) {
    DrawLanesPanel(panel(layout.lanes), static_cast<size_t>(first_lane_), layout.lane_rows);
  }
  if (!layout.marks.empty()) DrawMarksPanel(panel(layout.marks), boxes);
  DrawTimeAxis(panel(layout.axis));
  if (timeline.queue || timeline.memory) {
    DrawEnd(panel(timeline.queue ? layout.queue : layout.memory));
  }

  if (!pointer_fraction_) return;
  for (const Box& box : boxes) {
    const float x = box.left + std::round(static_cast<float>(*pointer_fraction_) * box.width());
    painter.Fill({x, box.top, x + 1, box.bottom}, Faded(kPalette.ink, 0.35F));
  }
}

void Screen::BuildFrame(float scale) {
  const Painter painter(fonts_, scale);
  if (std::exchange(scale_, scale) != scale) ApplyStyle(painter);
  ImGui::NewFrame();
  ImGui::SetNextWindowPos({0, 0});
  ImGui::SetNextWindowSize(ImGui::GetIO().DisplaySize);
  ImGui::PushStyleVar(ImGuiStyleVar_WindowPadding, ImVec2(0, 0));
  ImGui::Begin("gpurewind", nullptr,
               ImGuiWindowFlags_NoDecoration | ImGuiWindowFlags_NoMove | ImGuiWindowFlags_NoNav |
                   ImGuiWindowFlags_NoScrollWithMouse);
  ImGui::PopStyleVar();

  const Layout layout = Arrange(painter);
  HandleInput(layout);
  Overlay overlay;
  for (size_t i = 0; i < comparison_.columns().size(); ++i) {
    ImGui::PushID(static_cast<int>(i));
    DrawColumn(painter, layout, i, overlay);
    ImGui::PopID();
  }
  for (const auto& [left, middle, text, ink, plate] : overlay.callouts) {
    painter.Tag(left, middle, text, ink, plate);
  }
  if (!layout.hints.empty()) {
    std::string hints = "Wheel or W, S: zoom     Drag or A, D: move     F: fit     Ctrl+Q: quit";
    if (layout.lane_rows < comparison_.scales().lanes) hints += "     Up, Down: more streams";
    painter.Text(layout.margin, layout.hints.top + painter.Px(10), hints, Face::kSmall,
                 kPalette.muted);
  }
  if (!is_dragging_) DrawTooltip(painter, overlay.readouts);
  ImGui::End();
  ImGui::Render();
}

}  // namespace gpurewind
