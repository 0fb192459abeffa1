# Every build compiles this. `./dev sanitize` builds it again under each sanitizer, and runs it.
add_executable(storm storm.cc ${PROJECT_SOURCE_DIR}/recorder/preload/recording.cc
  ${PROJECT_SOURCE_DIR}/recorder/preload/coverage.cc)
target_include_directories(storm SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(storm PRIVATE supervisor nvidia_headers)
target_link_options(storm PRIVATE LINKER:--wrap=mmap,--wrap=munmap)
