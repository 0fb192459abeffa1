add_library(formats STATIC
  api_names.cc gzip.cc input.cc json_outline.cc json_parser.cc kernel_collectives.cc kineto.cc
  kineto_memory.cc open_trace.cc timeline_builder.cc value.cc)
target_link_libraries(formats PUBLIC trace PRIVATE container simdjson::simdjson xxHash::xxhash ZLIB::ZLIB)
