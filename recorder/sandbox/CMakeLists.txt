file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(sandbox STATIC ${sources})
target_link_libraries(sandbox PUBLIC supervisor)

find_program(BWRAP bwrap)
if(BWRAP)
  file(CREATE_LINK ${BWRAP} ${PROJECT_BINARY_DIR}/lib/gpurewind/bwrap SYMBOLIC)
endif()
