add_library(engine STATIC
  cursor.cc host_program.cc meetings.cc memory_program.cc memory_replay.cc plan.cc trace_sink.cc)
target_link_libraries(engine PUBLIC allocators trace)
