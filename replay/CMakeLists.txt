file(GLOB sources CONFIGURE_DEPENDS allocators/*.cc)
add_library(allocators STATIC ${sources})
target_link_libraries(allocators PUBLIC trace)
target_compile_options(allocators PRIVATE ${HOT_CODE_OPTIONS})

file(GLOB sources CONFIGURE_DEPENDS engine/*.cc)
add_library(engine STATIC ${sources})
target_link_libraries(engine PUBLIC allocators)
target_compile_options(engine PRIVATE ${HOT_CODE_OPTIONS})

file(GLOB sources CONFIGURE_DEPENDS sim/*.cc what_if/*.cc)
add_library(sim STATIC ${sources})
target_link_libraries(sim PUBLIC engine)

add_subdirectory(gpu)
