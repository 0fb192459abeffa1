# What is computed. It needs no display library, and is tested without a window.
file(GLOB sources CONFIGURE_DEPENDS model/*.cc)
add_library(view_model STATIC ${sources})
target_link_libraries(view_model PUBLIC report)

find_package(glfw3 3.5 CONFIG REQUIRED)
find_package(imgui CONFIG REQUIRED)
find_package(implot CONFIG REQUIRED)
find_package(PNG REQUIRED)
set(font_folders fonts share/fonts/truetype/ibm-plex)
find_file(REGULAR_FONT IBMPlexSans-Text.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)
find_file(STRONG_FONT IBMPlexSans-SemiBold.ttf PATHS /usr PATH_SUFFIXES ${font_folders} REQUIRED)

# What is drawn. It builds frames, and needs no window either.
file(GLOB sources CONFIGURE_DEPENDS draw/*.cc)
add_library(view_draw STATIC ${sources})
target_link_libraries(view_draw PUBLIC view_model implot::implot imgui::imgui)
set_source_files_properties(draw/fonts.cc PROPERTIES
  COMPILE_DEFINITIONS "REGULAR_FONT=\"${REGULAR_FONT}\";STRONG_FONT=\"${STRONG_FONT}\""
  OBJECT_DEPENDS "${REGULAR_FONT};${STRONG_FONT}")

add_executable(gpurewind-view display.cc main.cc rasterizer.cc)
target_link_libraries(gpurewind-view PRIVATE view_draw formats glfw PNG::PNG)
