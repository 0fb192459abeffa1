add_unit_test(compatibility_test SOURCES json_test.cc reports_test.cc traces_test.cc version1.cc
  LIBRARIES view_model nlohmann_json::nlohmann_json RUNS demo dump_trace)
target_compile_definitions(compatibility_test PRIVATE FLATC="$<TARGET_FILE:flatbuffers::flatc>")
