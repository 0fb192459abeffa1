# Every build compiles the fuzzers. Only the one that `./dev fuzz` configures links them.
option(GPUREWIND_FUZZ "Link the fuzzers with libFuzzer, which needs Clang" OFF)

add_library(fuzz_support STATIC exercise.cc)
target_link_libraries(fuzz_support PUBLIC formats native trace_soundness)

foreach(name container_fuzzer file_fuzzer)
  if(GPUREWIND_FUZZ)
    add_executable(${name} ${name}.cc)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${name}.cc)
  endif()
  target_link_libraries(${name} PRIVATE fuzz_support)
endforeach()
