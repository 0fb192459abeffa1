add_executable(cupti_job ../jobs/scenario.cc scenarios.cc)
target_link_libraries(cupti_job PRIVATE nvidia_headers standin_driver standin_cupti Threads::Threads)

# The same under the name of XLA's library, which is all that tells the recorder who builds a graph.
add_custom_command(TARGET cupti_job POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:cupti_job> $<TARGET_FILE_DIR:cupti_job>/xla_job)

# Two releases of CUPTI that cannot attach, and a package that needs the newer.
foreach(release older newer)
  add_library(cupti_${release} SHARED releases.cc)
  string(TOUPPER ${release} definition)
  target_compile_definitions(cupti_${release} PRIVATE ${definition})
  set_target_properties(cupti_${release} PROPERTIES OUTPUT_NAME cupti SOVERSION 12
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cupti_${release}/lib64)
endforeach()
add_library(needs_newer_cupti SHARED releases.cc)
target_link_libraries(needs_newer_cupti PRIVATE cupti_newer)

add_unit_test(device_times_test
  SOURCES ../recorded_job.cc device_times_test.cc estimates_test.cc search_test.cc
  LIBRARIES diagnose native nlohmann_json::nlohmann_json
  RUNS gpurewind gpurewind-standin cupti_job cupti_older needs_newer_cupti)
