# What the engine and its issuers share.
add_library(gpu_driver STATIC cuda_driver.cc gpus.cc)
target_link_libraries(gpu_driver PUBLIC engine nvidia_headers ${CMAKE_DL_LIBS})

file(READ hold.ptx hold_ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hold.ptx)
configure_file(hold_ptx.h.in hold_ptx.h @ONLY)

add_library(gpu STATIC
  buffers.cc child_process.cc clock.cc collective_plan.cc collectives.cc copies.cc dispatcher.cc
  events.cc gpu_replay.cc journal.cc launcher.cc measurement.cc pages.cc player.cc real_memory.cc
  rendezvous.cc streams.cc supervision.cc timer_kernel.cc)
target_link_libraries(gpu PUBLIC gpu_driver sim container)

add_subdirectory(exact)
