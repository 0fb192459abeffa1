find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(test_support STATIC support/files.cc support/run_command.cc)
target_link_libraries(test_support PUBLIC GTest::gmock GTest::gtest_main rapidcheck)
# Only this file sees the paths, so every other test object is shared between checkouts by ccache.
set_source_files_properties(support/files.cc PROPERTIES COMPILE_DEFINITIONS
  "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";BUILD_DIR=\"${PROJECT_BINARY_DIR}\"")

# add_unit_test(NAME SOURCES file... [LIBRARIES target...] [RUNS target...])
function(add_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;RUNS")
  add_executable(${name} ${arg_SOURCES})
  # GoogleTest's macros take far longer to optimise than to run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test_support ${arg_LIBRARIES})
  if(arg_RUNS)
    add_dependencies(${name} ${arg_RUNS})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 600 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

add_subdirectory(schema)
add_subdirectory(recorder)
add_subdirectory(trace)
add_subdirectory(replay)
add_subdirectory(analysis)
add_subdirectory(viewer)
add_subdirectory(standin)
add_subdirectory(end_to_end)
add_subdirectory(compatibility)
add_subdirectory(privacy)
add_subdirectory(packaging)
add_subdirectory(frameworks)
add_subdirectory(benchmarks)
add_subdirectory(fuzz)
add_subdirectory(sanitizers)
