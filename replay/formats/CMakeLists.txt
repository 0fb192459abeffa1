add_library(formats STATIC
  open_trace.cc read_by_content.cc input.cc file_numbers.cc gzip.cc text_encodings.cc
  text_source.cc
  # Syntax
  value.cc value_reader.cc broken_name.cc json_outline.cc json_parser.cc json_stream.cc
  pickle.cc database.cc
  # Profiles
  api_names.cc timeline_builder.cc kernel_collectives.cc kineto.cc kineto_memory.cc nsight.cc
  # Snapshots and flight-recorder dumps
  snapshot.cc starting_state.cc allocator_settings.cc flight_recorder.cc
  # Exports
  named_series.cc csv.cc perfetto.cc perfetto_writer.cc)
target_link_libraries(formats PUBLIC native trace
  PRIVATE simdjson::simdjson SQLite3::SQLite3 xxHash::xxhash ZLIB::ZLIB Threads::Threads)
target_compile_options(formats PRIVATE ${HOT_CODE_OPTIONS})
