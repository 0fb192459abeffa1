set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/samples)

add_executable(gpu_probe probe.cc)
target_link_libraries(gpu_probe PRIVATE gpu)

add_custom_target(gpu_check_parts)
add_dependencies(gpu_check_parts installed gpu_probe cudnn_workspace run_ahead train_network)
