# What is computed. It needs no display library, and is tested without a window.
add_library(view_model STATIC
  model/clock.cc
  model/column.cc
  model/details.cc
  model/document.cc
  model/experiment.cc
  model/lane.cc
  model/levels.cc
  model/map_layout.cc
  model/marks.cc
  model/memory_map.cc
  model/pyramid.cc
  model/queries.cc
  model/ranks.cc
  model/readout.cc
  model/scales.cc
  model/summary.cc
  model/tasks.cc
  model/ticks.cc
  model/time_window.cc
  model/timeline.cc
  model/tracks.cc
  model/workspace.cc)
target_link_libraries(view_model PUBLIC diagnose native PRIVATE formats)

find_package(glfw3 3.5 CONFIG REQUIRED)
find_package(imgui CONFIG REQUIRED)
find_package(implot CONFIG REQUIRED)
find_package(PNG REQUIRED)
set(font_folders fonts share/fonts/truetype/ibm-plex)
find_file(REGULAR_FONT IBMPlexSans-Text.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)
find_file(STRONG_FONT IBMPlexSans-SemiBold.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)

# What is drawn. It builds frames, and needs no window either.
add_library(view_draw STATIC
  draw/banner.cc
  draw/fonts.cc
  draw/lanes_panel.cc
  draw/level_panels.cc
  draw/level_plot.cc
  draw/marks_panel.cc
  draw/memory_tab.cc
  draw/painter.cc
  draw/panel.cc
  draw/ranks_panel.cc
  draw/ruler.cc
  draw/screen.cc
  draw/shortcuts.cc
  draw/side_panel.cc
  draw/style.cc
  draw/timeline_input.cc
  draw/timeline_view.cc
  draw/toolbar.cc
  draw/what_if_tab.cc
  draw/widgets.cc)
target_link_libraries(view_draw PUBLIC view_model implot::implot imgui::imgui)
set_source_files_properties(draw/fonts.cc PROPERTIES
  COMPILE_DEFINITIONS "REGULAR_FONT=\"${REGULAR_FONT}\";STRONG_FONT=\"${STRONG_FONT}\""
  OBJECT_DEPENDS "${REGULAR_FONT};${STRONG_FONT}")

add_executable(gpurewind-view display.cc main.cc rasterizer.cc)
target_link_libraries(gpurewind-view PRIVATE view_draw formats glfw PNG::PNG)
