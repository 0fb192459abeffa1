add_unit_test(secrets_test SOURCES secrets_test.cc LIBRARIES container)
add_unit_test(privacy_test
  SOURCES ../recorder/recorded_job.cc ../compatibility/version1.cc
    recording_test.cc redaction_test.cc
  LIBRARIES native supervisor nlohmann_json::nlohmann_json
  RUNS gpurewind gpurewind-standin)
