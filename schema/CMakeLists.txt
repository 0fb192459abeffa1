set(headers)
foreach(name enums records chunk capture)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${name}_generated.h)
  add_custom_command(OUTPUT ${header} DEPENDS ${name}.fbs enums.fbs
    COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-mutable
      -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.fbs)
  list(APPEND headers ${header})
endforeach()
add_custom_target(schema_headers DEPENDS ${headers})
add_dependencies(generated_sources schema_headers)

# Header-only, and needs only glibc at run time: what the preload library may use.
add_library(records INTERFACE)
add_dependencies(records schema_headers)
target_include_directories(records INTERFACE ${PROJECT_BINARY_DIR})
target_include_directories(records SYSTEM INTERFACE
  $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(container STATIC ${sources})
target_link_libraries(container PUBLIC base records PRIVATE zstd::libzstd_shared xxHash::xxhash)
