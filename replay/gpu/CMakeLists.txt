file(READ device/hold.ptx hold_ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/hold.ptx)
configure_file(device/hold_ptx.h.in device/hold_ptx.h @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cc device/*.cc process/*.cc ranks/*.cc)
add_library(gpu STATIC ${sources})
target_link_libraries(gpu PUBLIC sim container nvidia_headers ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS exact/*.cc)
add_library(gpu_exact STATIC ${sources})
target_link_libraries(gpu_exact PUBLIC gpu PRIVATE xxHash::xxhash elfutils::dw)
