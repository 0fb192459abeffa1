file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(native STATIC ${sources})
target_link_libraries(native PUBLIC trace container)
