add_executable(gpurewind-trial trial/main.cc)
target_link_libraries(gpurewind-trial PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
set_target_properties(gpurewind-trial PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpurewind)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(doctor STATIC ${sources})
target_link_libraries(doctor PUBLIC supervisor
  PRIVATE nvidia_headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(doctor gpurewind-trial)
