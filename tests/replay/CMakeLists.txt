add_subdirectory(diagnose)
add_subdirectory(exact)
add_subdirectory(formats)
add_subdirectory(gpu)

add_unit_test(storage_test SOURCES storage_test.cc LIBRARIES diagnose native sim)

add_unit_test(replay_test
  SOURCES allocators_test.cc native_test.cc real_traces_test.cc simulation_test.cc trace_test.cc
  LIBRARIES diagnose formats native sim nlohmann_json::nlohmann_json)
add_unit_test(advice_test SOURCES advice_test.cc diagnose/clock_doubt_test.cc
  LIBRARIES diagnose native)
add_unit_test(structures_test SOURCES structures_test.cc LIBRARIES engine)
add_unit_test(later_releases_test SOURCES later_releases_test.cc
  LIBRARIES formats xxHash::xxhash zstd::libzstd_shared)
