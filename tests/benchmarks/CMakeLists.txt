find_package(benchmark CONFIG REQUIRED)

add_executable(replay_benchmark EXCLUDE_FROM_ALL replay_benchmark.cc)
target_link_libraries(replay_benchmark PRIVATE sim benchmark::benchmark_main)
