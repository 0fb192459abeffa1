file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(base STATIC ${sources})
target_link_libraries(base PUBLIC fmt::fmt Threads::Threads)
target_include_directories(base SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
