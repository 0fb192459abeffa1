# Loaded into other people's programs: it needs only glibc, and exports only its hooks.
add_library(gpurewind_preload MODULE
  preload/admit_tracer.cc preload/call_sites.cc preload/hook.cc preload/messages.cc
  preload/nccl.cc preload/notices.cc preload/nvtx.cc preload/opaque_allocators.cc
  preload/process_facts.cc preload/recording.cc preload/symbols.cc
  preload/capture/copies.cc preload/capture/graphs.cc preload/capture/images.cc
  preload/capture/kernels.cc preload/capture/native_sites.cc preload/capture/store.cc
  preload/cudnn/rejections.cc
  preload/cudnn/descriptors.cc preload/cudnn/workspaces.cc
  preload/cupti/device_times.cc preload/cupti/library.cc
  preload/driver/api.cc preload/driver/copies.cc preload/driver/launches.cc
  preload/driver/memory.cc preload/driver/ordering.cc preload/driver/pools.cc
  preload/driver/proc_address.cc preload/driver/progress.cc preload/driver/streams.cc
  preload/driver/pacing.cc preload/driver/polling.cc preload/driver/table.cc
  preload/torch/device_allocator.cc preload/torch/hooks.cc preload/torch/pinned_allocator.cc
  preload/torch/vtable.cc)
target_include_directories(gpurewind_preload SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# PyTorch's exceptions pass through our frames, which takes unwind tables and nothing more.
target_compile_options(gpurewind_preload PRIVATE -fno-exceptions -fno-rtti
  -fasynchronous-unwind-tables -fvisibility=hidden -ftls-model=initial-exec)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
target_link_options(gpurewind_preload PRIVATE -nostdlib++ -static-libgcc
  LINKER:--version-script=${exports},--no-undefined,--as-needed,-z,now,-z,nodelete)
target_link_libraries(gpurewind_preload PRIVATE records nvidia_headers Threads::Threads
  ${CMAKE_DL_LIBS})
set_target_properties(gpurewind_preload PROPERTIES LINK_DEPENDS ${exports} SKIP_BUILD_RPATH ON)
# conda's compiler adds its own folder to every RPATH.
file(GENERATE OUTPUT remove_rpath.cmake CONTENT
  "file(RPATH_REMOVE FILE \"$<TARGET_FILE:gpurewind_preload>\")")
add_custom_command(TARGET gpurewind_preload POST_BUILD
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_BINARY_DIR}/remove_rpath.cmake)

add_library(supervisor STATIC
  supervisor/job.cc supervisor/job_environment.cc supervisor/launch.cc supervisor/proc_files.cc
  supervisor/process_tree.cc supervisor/record.cc supervisor/recorder.cc supervisor/roster.cc
  supervisor/signal_witness.cc supervisor/terminal.cc
  supervisor/watch/cgroup.cc supervisor/watch/evidence_log.cc supervisor/watch/gpu_watch.cc
  supervisor/watch/helper_commands.cc supervisor/watch/host_watch.cc supervisor/watch/job_view.cc
  supervisor/watch/message_reader.cc supervisor/watch/process_usage.cc supervisor/watch/stacks.cc
  supervisor/watch/stall_detector.cc supervisor/watch/stall_watch.cc
  supervisor/watch/tcp_traffic.cc supervisor/watch/ticker.cc supervisor/watch/watch.cc)
target_link_libraries(supervisor PUBLIC container Threads::Threads
  PRIVATE nvidia_headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_subdirectory(stacks)

add_library(doctor STATIC doctor/doctor.cc doctor/libraries.cc doctor/python.cc)
target_link_libraries(doctor PUBLIC supervisor PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
