add_subdirectory(exact)
add_subdirectory(gpu)

add_unit_test(replay_test
  SOURCES allocators_test.cc real_traces_test.cc scaling_test.cc simulation_test.cc
    structures_test.cc
  LIBRARIES diagnose formats nlohmann_json::nlohmann_json)
