#include "viewer/draw/style.h"

#include <implot.h>

namespace gpurewind {

void ApplyStyle(const Painter& painter) {
  ImGuiStyle& style = ImGui::GetStyle();
  ImGui::StyleColorsLight(&style);
  style.FontSizeBase = painter.Height(Face::kBody);
  style.WindowPadding = {painter.Px(10), painter.Px(8)};
  style.FramePadding = {painter.Px(6), painter.Px(3)};
  style.ItemSpacing = {painter.Px(8), painter.Px(3)};
  style.FrameRounding = style.PopupRounding = painter.Px(3);
  style.FrameBorderSize = style.PopupBorderSize = painter.Px(1);
  style.ScrollbarSize = painter.Px(12);
  style.WindowBorderSize = 0;
  const std::pair<ImGuiCol, Color> colors[] = {
      {ImGuiCol_WindowBg, kPalette.page},      {ImGuiCol_PopupBg, kPalette.panel},
      {ImGuiCol_Text, kPalette.ink},           {ImGuiCol_TextDisabled, kPalette.muted},
      {ImGuiCol_Border, kPalette.border},      {ImGuiCol_Separator, kPalette.border},
      {ImGuiCol_FrameBg, kPalette.panel},      {ImGuiCol_FrameBgHovered, kPalette.page},
      {ImGuiCol_Button, kPalette.grid},        {ImGuiCol_ButtonHovered, kPalette.border},
      {ImGuiCol_Header, kPalette.grid},        {ImGuiCol_HeaderHovered, kPalette.border},
      {ImGuiCol_HeaderActive, kPalette.border}};
  for (const auto& [role, color] : colors)
    style.Colors[role] = ImGui::ColorConvertU32ToFloat4(color);

  ImPlotStyle& plots = ImPlot::GetStyle();
  plots.PlotPadding = plots.PlotMinSize = {0, 0};
  plots.PlotBorderSize = 0;
  plots.MinorAlpha = 1;
  plots.MajorGridSize = plots.MinorGridSize = {painter.Px(1), painter.Px(1)};
  plots.Colors[ImPlotCol_PlotBg] = {0, 0, 0, 0};
  plots.Colors[ImPlotCol_AxisGrid] = ImGui::ColorConvertU32ToFloat4(kPalette.grid);
}

}  // namespace gpurewind
