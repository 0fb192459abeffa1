add_library(native STATIC
  estimate_times.cc finish_recording.cc pack.cc read_native.cc source_reader.cc write_native.cc
  # Reading a part
  reading_plan.cc selection.cc source_index.cc window.cc window_memory.cc)
target_link_libraries(native PUBLIC trace container)
