add_compile_options(-O0)

add_executable(dump_trace dump_trace.cc)
target_link_libraries(dump_trace PRIVATE native nlohmann_json::nlohmann_json)

add_executable(cuda_job jobs/scenario.cc jobs/host_scenarios.cc jobs/fault_scenarios.cc
  jobs/driver_scenarios.cc jobs/library_scenarios.cc jobs/hook_scenarios.cc
  jobs/stall_scenarios.cc)
target_link_libraries(cuda_job PRIVATE nvidia_headers standin_driver standin_runtime standin_cupti
  standin_cudnn standin_nccl Threads::Threads ${CMAKE_DL_LIBS})

add_executable(lookup_job jobs/lookup_job.cc)
target_link_libraries(lookup_job PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
foreach(role other_preload dependency newer_driver plugin)
  string(TOUPPER ${role} definition)
  add_library(lookup_${role} SHARED jobs/lookup_libraries.cc)
  target_compile_definitions(lookup_${role} PRIVATE ${definition})
  target_link_libraries(lookup_${role} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(lookup_job lookup_${role})
endforeach()
target_link_libraries(lookup_plugin PRIVATE lookup_dependency)

foreach(release 8 9)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/release_${release}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "liblookup_release_${release}.so { global: cudnn*; };")
  add_library(lookup_release_${release} SHARED jobs/lookup_libraries.cc)
  target_compile_definitions(lookup_release_${release} PRIVATE RELEASE=${release})
  target_link_options(lookup_release_${release} PRIVATE LINKER:--version-script=${script})
  add_library(lookup_package_${release} SHARED jobs/lookup_libraries.cc)
  target_compile_definitions(lookup_package_${release} PRIVATE PACKAGE)
  target_link_libraries(lookup_package_${release} PRIVATE lookup_release_${release})
  add_dependencies(lookup_job lookup_package_${release})
endforeach()

foreach(runtime cudart cudart_static)
  add_executable(${runtime}_job jobs/runtime_job.cc)
  target_link_libraries(${runtime}_job PRIVATE CUDA::${runtime})
endforeach()

add_unit_test(recorder_test
  SOURCES recorded_job.cc supervisor_test.cc driver_test.cc libraries_test.cc lookup_test.cc
  LIBRARIES native nvidia_headers ${CMAKE_DL_LIBS} util
  RUNS gpurewind gpurewind-standin cuda_job lookup_job cudart_job cudart_static_job)
set(paths OBJDUMP="${CMAKE_OBJDUMP}")
foreach(library cupti nccl cudnn)
  string(TOUPPER REAL_${library} variable)
  find_library(${variable} ${library} HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  list(APPEND paths ${variable}="${${variable}}")
endforeach()
set_source_files_properties(lookup_test.cc PROPERTIES COMPILE_DEFINITIONS "${paths}")

add_executable(every_lookup jobs/every_lookup.cc)
target_link_libraries(every_lookup PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
add_unit_test(hooks_test SOURCES recorded_job.cc hooks_test.cc real_driver_test.cc
  LIBRARIES native nlohmann_json::nlohmann_json
  RUNS gpurewind gpurewind-standin cuda_job every_lookup cudart_job cudart_static_job)
set_source_files_properties(hooks_test.cc PROPERTIES
  COMPILE_DEFINITIONS COMPILER="${CMAKE_CXX_COMPILER}")

add_library(other_machine MODULE jobs/other_machine.cc)
target_link_libraries(other_machine PRIVATE ${CMAKE_DL_LIBS})
add_unit_test(nodes_test
  SOURCES recorded_job.cc doctor_test.cc fault_test.cc harm_test.cc missing_files_test.cc
    nodes_test.cc outputs_test.cc pack_test.cc
  LIBRARIES native supervisor nlohmann_json::nlohmann_json util
  RUNS gpurewind gpurewind-standin cuda_job other_machine)

add_unit_test(tick_clock_test SOURCES tick_clock_test.cc LIBRARIES records)

add_subdirectory(cupti)
add_subdirectory(watch)
