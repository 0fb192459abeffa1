#include "viewer/draw/header.h"

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

float Inset(const Painter& painter) { return painter.Px(14); }
float NameHeight(const Painter& painter) { return painter.Px(34); }
float OutcomeHeight(const Painter& painter) { return painter.Px(28); }
float LineHeight(const Painter& painter) { return painter.Px(20); }

struct PlacedFigure {
  const Figure* figure;
  float x;
  int line;
};

// Settings, then peaks on a line of their own, each wrapped to `width`.
std::vector<PlacedFigure> PlaceFigures(const Painter& painter, const Summary& summary,
                                       float width) {
  std::vector<PlacedFigure> placed;
  int line = -1;
  for (const std::vector<Figure>* group : {&summary.settings, &summary.peaks}) {
    float x = width;
    for (const Figure& figure : *group) {
      const float needed = painter.Width(figure.name + " ", Face::kBody) +
                           painter.Width(figure.value, Face::kStrong);
      if (x + needed > width) {
        x = 0;
        ++line;
      }
      placed.push_back({&figure, x, line});
      x += needed + painter.Px(16);
    }
  }
  return placed;
}

std::optional<size_t> DrawChooser(const Painter& painter, const Column& column, const Box& box) {
  std::optional<size_t> picked;
  ImGui::SetCursorScreenPos({box.left, box.top + (box.height() - ImGui::GetFrameHeight()) / 2});
  ImGui::SetNextItemWidth(box.width());
  const float room = box.width() - ImGui::GetFrameHeight() - painter.Px(10);
  const std::string shown = painter.Fitted(column.choices[column.chosen].label, Face::kBody, room);
  if (!ImGui::BeginCombo("##device", shown.c_str(), ImGuiComboFlags_HeightLarge)) return picked;
  for (size_t i = 0; i < column.choices.size(); ++i) {
    ImGui::PushID(static_cast<int>(i));
    if (ImGui::Selectable(column.choices[i].label.c_str(), i == column.chosen)) picked = i;
    if (i == column.chosen) ImGui::SetItemDefaultFocus();
    ImGui::PopID();
  }
  ImGui::EndCombo();
  return picked;
}

std::string WarningLine(const Trace& trace) {
  const size_t more = trace.warnings.size() - 1;
  return (more == 0 ? "Warning: " : std::to_string(more + 1) + " warnings: ") +
         Printable(trace.warnings[0]);
}

}  // namespace

float HeaderHeight(const Painter& painter, const Column& column, float width) {
  const auto figures = PlaceFigures(painter, column.summary, width - 2 * Inset(painter));
  const int lines =
      (figures.empty() ? 0 : figures.back().line + 1) + (column.trace->warnings.empty() ? 0 : 1);
  return NameHeight(painter) + OutcomeHeight(painter) + lines * LineHeight(painter) + painter.Px(9);
}

std::optional<size_t> DrawHeader(const Painter& painter, const Column& column, const Box& box) {
  const Summary& summary = column.summary;
  const Color tone = summary.tone == Tone::kBad    ? kPalette.bad
                     : summary.tone == Tone::kGood ? kPalette.good
                                                   : kPalette.muted;
  painter.Fill(box, kPalette.panel);
  painter.Frame(box, kPalette.border);
  painter.Fill({box.left, box.top, box.left + painter.Px(4), box.bottom}, tone);
  const float left = box.left + Inset(painter);
  const float right = box.right - Inset(painter);

  std::optional<size_t> picked;
  float name_right = right;
  if (column.choices.size() > 1) {
    name_right -= std::min(painter.Px(220), std::floor(box.width() * 0.3F));
    picked =
        DrawChooser(painter, column,
                    {name_right, box.top + painter.Px(2), right, box.top + NameHeight(painter)});
  }
  const Clip clip(box);
  float y = box.top + NameHeight(painter) / 2 + painter.Px(2);
  painter.Tag(left, y, summary.origin, kPalette.ink, kPalette.grid);
  const float name_left = left + painter.TagWidth(summary.origin) + painter.Px(8);
  painter.Text(name_left, y,
               painter.Fitted(column.name, Face::kStrong, name_right - painter.Px(6) - name_left),
               Face::kStrong, kPalette.ink);

  y = box.top + NameHeight(painter);
  const bool is_headline = summary.tone != Tone::kNeutral;
  const Face face = !is_headline                                                   ? Face::kBody
                    : painter.Width(summary.outcome, Face::kTitle) <= right - left ? Face::kTitle
                                                                                   : Face::kStrong;
  painter.Text(left, y + OutcomeHeight(painter) / 2 - painter.Px(1),
               painter.Fitted(summary.outcome, face, right - left), face, tone);

  y += OutcomeHeight(painter) + LineHeight(painter) / 2;
  int lines = 0;
  for (const auto& [figure, x, line] : PlaceFigures(painter, summary, right - left)) {
    const float middle = y + line * LineHeight(painter);
    const float end =
        painter.Text(left + x, middle, figure->name + " ", Face::kBody, kPalette.muted);
    painter.Text(end, middle, painter.Fitted(figure->value, Face::kStrong, right - end),
                 Face::kStrong, kPalette.ink);
    lines = line + 1;
  }
  if (!column.trace->warnings.empty()) {
    painter.Text(left, y + lines * LineHeight(painter),
                 painter.Fitted(WarningLine(*column.trace), Face::kBody, right - left), Face::kBody,
                 kPalette.caution);
  }
  return picked;
}

}  // namespace gpurewind
