file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(diagnose STATIC ${sources})
target_link_libraries(diagnose PUBLIC sim)
