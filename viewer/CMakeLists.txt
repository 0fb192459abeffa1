# What is computed. It needs no display library, and is tested without a window.
add_library(view_model STATIC
  model/comparison.cc model/lane.cc model/marks.cc model/pyramid.cc model/readout.cc
  model/summary.cc model/ticks.cc model/time_window.cc model/timeline.cc)
target_link_libraries(view_model PUBLIC trace)

find_package(glfw3 3.5 CONFIG REQUIRED)
find_package(imgui CONFIG REQUIRED)
find_package(implot CONFIG REQUIRED)
find_package(PNG REQUIRED)
set(font_folders fonts share/fonts/truetype/ibm-plex)
find_file(REGULAR_FONT IBMPlexSans-Text.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)
find_file(STRONG_FONT IBMPlexSans-SemiBold.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)

add_executable(gpurewind-view
  display.cc main.cc rasterizer.cc
  draw/fonts.cc draw/header.cc draw/lanes_panel.cc draw/level_panels.cc draw/marks_panel.cc
  draw/painter.cc draw/panel.cc draw/screen.cc draw/style.cc)
target_link_libraries(gpurewind-view PRIVATE
  view_model formats implot::implot imgui::imgui glfw PNG::PNG)
set_source_files_properties(draw/fonts.cc PROPERTIES
  COMPILE_DEFINITIONS "REGULAR_FONT=\"${REGULAR_FONT}\";STRONG_FONT=\"${STRONG_FONT}\""
  OBJECT_DEPENDS "${REGULAR_FONT};${STRONG_FONT}")
