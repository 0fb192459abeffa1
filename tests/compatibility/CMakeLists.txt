add_unit_test(compatibility_test SOURCES json_test.cc traces_test.cc version1.cc
  LIBRARIES native nlohmann_json::nlohmann_json RUNS demo dump_trace)
target_compile_definitions(compatibility_test PRIVATE FLATC="$<TARGET_FILE:flatbuffers::flatc>")
