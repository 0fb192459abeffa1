add_subdirectory(formats)

add_unit_test(trace_test
  SOURCES later_releases_test.cc native_test.cc storage_test.cc trace_test.cc
  LIBRARIES diagnose formats xxHash::xxhash zstd::libzstd_shared)
