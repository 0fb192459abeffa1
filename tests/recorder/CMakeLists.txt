add_executable(dump_trace dump_trace.cc)
target_compile_options(dump_trace PRIVATE -O0)
target_link_libraries(dump_trace PRIVATE native nlohmann_json::nlohmann_json)
