set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/samples)

add_subdirectory(standin)

add_executable(run_ahead run_ahead.cu)

add_custom_target(demo)
add_dependencies(demo run_ahead gpurewind gpurewind-standin gpurewind-view)
