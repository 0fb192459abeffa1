add_unit_test(compatibility_test SOURCES compatibility_test.cc
  LIBRARIES container nlohmann_json::nlohmann_json RUNS gpurewind dump_trace)
