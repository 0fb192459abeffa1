cmake_minimum_required(VERSION 3.25)

# Machine code for current cards, and PTX for later ones.
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120 CACHE STRING "For the samples")
project(gpurewind VERSION 0.1.0 LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a small file's time goes on its headers, so a target's files are compiled in batches. They
# therefore share their unnamed namespaces. The linter still takes each file alone.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  # In a unity batch GCC takes every source for a header.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
# Off by default: another compiler has warnings of its own, which should stop nobody's install.
option(GPUREWIND_WERROR "Treat warnings as errors" OFF)
if(GPUREWIND_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>
    $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
include_directories(${PROJECT_SOURCE_DIR})

include(CTest)
include(cmake/dependencies.cmake)

# Everything that must be generated before the sources can be linted.
add_custom_target(generated_sources)

# For code that runs once an event. Nothing replaces its functions, so they may be inlined.
set(HOT_CODE_OPTIONS -fno-semantic-interposition)

add_subdirectory(base)
add_subdirectory(schema)
add_subdirectory(recorder)
add_subdirectory(trace)
add_subdirectory(replay)
add_subdirectory(analysis)
add_subdirectory(viewer)
add_subdirectory(cli)
add_subdirectory(standin)
add_subdirectory(samples)
add_subdirectory(tools/gpu_check)
include(cmake/install.cmake)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
