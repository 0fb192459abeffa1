#include "viewer/draw/style.h"

#include <implot.h>

namespace gpurewind::viewer {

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
  style.CellPadding = {painter.Px(4), painter.Px(1)};
  const Palette& palette = painter.palette();
  const Color tint = Faded(palette.accent, 0.18F);
  const std::pair<ImGuiCol, Color> colors[] = {
      {ImGuiCol_WindowBg, palette.page},
      {ImGuiCol_ChildBg, 0},
      {ImGuiCol_PopupBg, palette.panel},
      {ImGuiCol_ModalWindowDimBg, Faded(palette.page, 0.6F)},
      {ImGuiCol_Text, palette.ink},
      {ImGuiCol_TextDisabled, palette.muted},
      {ImGuiCol_TextSelectedBg, Faded(palette.accent, 0.3F)},
      {ImGuiCol_InputTextCursor, palette.ink},
      {ImGuiCol_Border, palette.border},
      {ImGuiCol_Separator, palette.border},
      {ImGuiCol_FrameBg, palette.panel},
      {ImGuiCol_FrameBgHovered, palette.page},
      {ImGuiCol_FrameBgActive, palette.page},
      {ImGuiCol_Button, palette.grid},
      {ImGuiCol_ButtonHovered, palette.border},
      {ImGuiCol_ButtonActive, tint},
      {ImGuiCol_Header, tint},
      {ImGuiCol_HeaderHovered, palette.grid},
      {ImGuiCol_HeaderActive, tint},
      {ImGuiCol_ScrollbarBg, 0},
      {ImGuiCol_ScrollbarGrab, palette.border},
      {ImGuiCol_ScrollbarGrabHovered, palette.muted},
      {ImGuiCol_ScrollbarGrabActive, palette.muted},
      {ImGuiCol_TableHeaderBg, palette.grid},
      {ImGuiCol_TableBorderLight, palette.grid},
      {ImGuiCol_TableBorderStrong, palette.border},
      {ImGuiCol_NavCursor, 0}};
  for (const auto& [role, color] : colors)
    style.Colors[role] = ImGui::ColorConvertU32ToFloat4(color);

  ImPlotStyle& plots = ImPlot::GetStyle();
  plots.PlotPadding = plots.PlotMinSize = {0, 0};
  plots.PlotBorderSize = 0;
  plots.MinorAlpha = 1;
  plots.MajorGridSize = plots.MinorGridSize = {painter.Px(1), painter.Px(1)};
  plots.Colors[ImPlotCol_PlotBg] = {0, 0, 0, 0};
  plots.Colors[ImPlotCol_AxisGrid] = ImGui::ColorConvertU32ToFloat4(palette.grid);
}

}  // namespace gpurewind::viewer
