file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(sim STATIC ${sources})
target_link_libraries(sim PUBLIC engine Threads::Threads)
