#include "viewer/draw/panel.h"

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

void DrawSwatch(const Painter& painter, const LegendEntry& entry, float left, float middle) {
  if (entry.swatch == Swatch::kNone) return;
  const float half =
      painter.Px(entry.swatch == Swatch::kLine || entry.swatch == Swatch::kDashes ? 1 : 5);
  const Box box{left, middle - half, left + painter.Px(14), middle + half};
  if (entry.swatch == Swatch::kDashes) return painter.Dashes(box, entry.color);
  painter.Fill(box, entry.color);
  if (entry.swatch == Swatch::kHatched) painter.Hatch(box, Faded(kPalette.panel, 0.7F));
}

float EntryWidth(const Painter& painter, std::string_view label) {
  return painter.Px(18) + painter.Width(label, Face::kSmall) + painter.Px(12);
}

std::string Glossed(const LegendEntry& entry) {
  return entry.gloss.empty() ? entry.label : entry.label + " (" + entry.gloss + ")";
}

}  // namespace

float Panel::X(double time) const {
  return box.left + static_cast<float>(std::clamp(window.FractionOf(time), -0.1, 1.1) * pixels());
}

std::optional<TimeWindow> Panel::HoveredPixel() const {
  if (!pointer || !box.Contains(*pointer)) return std::nullopt;
  const double x = std::floor(pointer->x - box.left);
  const TimeWindow pixel{window.TimeAt(x / pixels()), window.TimeAt((x + 1) / pixels())};
  const double slack = 3 * pixel.length();
  if (pixel.end + slack < timeline.extent.start || pixel.start - slack > timeline.known_until) {
    return std::nullopt;
  }
  return pixel;
}

float TitleHeight(const Painter& painter) { return painter.Px(30); }

void DrawTitle(const Panel& panel, std::string_view title, const std::vector<LegendEntry>& legend) {
  const Painter& painter = panel.painter;
  const float middle = panel.box.top - painter.Px(13);
  const float right = panel.box.right + painter.Px(12);
  float x = panel.box.left - panel.label_width;
  x = painter.Text(x, middle, title, Face::kStrong, kPalette.ink) + painter.Px(16);

  float spare = right - x;
  for (const LegendEntry& entry : legend) spare -= EntryWidth(painter, entry.label);
  for (const LegendEntry& entry : legend) {
    spare -= EntryWidth(painter, Glossed(entry)) - EntryWidth(painter, entry.label);
    const std::string label = spare >= 0 ? Glossed(entry) : entry.label;
    if (x + EntryWidth(painter, label) > right) {
      painter.Text(x - painter.Px(8), middle, "…", Face::kSmall, kPalette.muted);
      break;
    }
    DrawSwatch(painter, entry, x, middle);
    painter.Text(x + painter.Px(18), middle, label, Face::kSmall, kPalette.muted);
    x += EntryWidth(painter, label);
  }
}

void DrawBackdrop(const Panel& panel) {
  const Box& box = panel.box;
  panel.painter.Frame(box, kPalette.border);
  const Clip clip(box);
  const float end = std::ceil(panel.X(panel.timeline.known_until));
  panel.painter.Fill({box.left, box.top, end, box.bottom}, kPalette.panel);
  for (const Tick& tick : panel.time_ticks) {
    const float x = std::floor(panel.X(tick.value));
    panel.painter.Fill({x, box.top, x + panel.painter.Px(1), box.bottom}, kPalette.grid);
  }
}

void DrawEnd(const Panel& panel) {
  const Timeline& timeline = panel.timeline;
  if (timeline.timed && timeline.known_until > panel.window.end) {
    const std::string words = "goes on to " + FormatDuration(timeline.known_until) + " →";
    const float left = panel.box.right - panel.painter.Width(words, Face::kSmall);
    panel.painter.Text(left - panel.painter.Px(6), panel.box.top + panel.painter.Px(9), words,
                       Face::kSmall, kPalette.muted);
    return;
  }
  const char* words = timeline.marks.Of(MarkKind::kDeath).empty() ? "trace ended" : "process dead";
  Box blank = panel.box;
  blank.left = std::max(blank.left, panel.X(timeline.known_until));
  if (blank.width() < panel.painter.Width(words, Face::kBody) + panel.painter.Px(16)) return;
  panel.painter.CenteredText(blank, words, Face::kBody, kPalette.muted);
}

void DrawAbsent(const Panel& panel, std::string_view title, std::string_view message) {
  DrawTitle(panel, title, {});
  panel.painter.Frame(panel.box, kPalette.border);
  panel.painter.CenteredText(panel.box, message, Face::kBody, kPalette.muted);
}

void DrawLabel(const Panel& panel, float middle, std::string_view label) {
  const Painter& painter = panel.painter;
  const float gap = painter.Px(6);
  const std::string fitted = painter.Fitted(label, Face::kSmall, panel.label_width - gap);
  painter.Text(panel.box.left - gap - painter.Width(fitted, Face::kSmall), middle, fitted,
               Face::kSmall, kPalette.muted);
}

std::vector<Tick> FittingTimeTicks(const Painter& painter, const Timeline& timeline,
                                   const TimeWindow& window, float width) {
  for (int intervals = static_cast<int>(width / painter.Px(64));; --intervals) {
    std::vector<Tick> ticks = timeline.timed ? TimeTicks(window, intervals)
                                             : CountTicks(window.start, window.end, intervals);
    if (ticks.size() < 2 || intervals <= 1) return ticks;
    const double pitch = (ticks[1].value - ticks[0].value) / window.length() * width;
    if (painter.Width(ticks.back().label, Face::kSmall) + painter.Px(20) <= pitch) return ticks;
  }
}

void DrawTimeAxis(const Panel& panel) {
  const Painter& painter = panel.painter;
  const Box& box = panel.box;
  const float middle = box.top + painter.Px(14);
  const char* name = panel.timeline.timed ? "Time" : "Order";
  const float taken =
      painter.Text(box.left - panel.label_width, middle, name, Face::kStrong, kPalette.ink);
  for (const Tick& tick : panel.time_ticks) {
    const float x = std::floor(panel.X(tick.value));
    const float half = painter.Width(tick.label, Face::kSmall) / 2;
    painter.Fill({x, box.top, x + painter.Px(1), box.top + painter.Px(5)}, kPalette.muted);
    if (x - half < taken || x + half > box.right + painter.Px(6)) continue;
    painter.Text(x - half, middle, tick.label, Face::kSmall, kPalette.muted);
  }
}

}  // namespace gpurewind
