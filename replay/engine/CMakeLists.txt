add_library(engine STATIC
  call_matcher.cc cursor.cc host_program.cc meetings.cc memory_program.cc memory_replay.cc plan.cc
  recorded_timing.cc step_linker.cc step_list.cc trace_sink.cc)
target_link_libraries(engine PUBLIC allocators trace)
target_compile_options(engine PRIVATE ${HOT_CODE_OPTIONS})
