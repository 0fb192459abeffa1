add_subdirectory(native)

file(GLOB sources CONFIGURE_DEPENDS *.cc syntax/*.cc import/*.cc export/*.cc)
add_library(formats STATIC ${sources})
target_link_libraries(formats PUBLIC native trace
  PRIVATE simdjson::simdjson simdutf::simdutf zstd::libzstd_shared SQLite3::SQLite3 xxHash::xxhash ZLIB::ZLIB Threads::Threads)
target_compile_options(formats PRIVATE ${HOT_CODE_OPTIONS})

# In a batch GCC inlines less of these inner loops, and reading takes 15% longer.
set_source_files_properties(syntax/json_parser.cc syntax/pickle.cc import/kineto.cc import/snapshot.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
