# The two programs that take a job's stacks, where the supervisor looks for them.
set(helpers ${PROJECT_BINARY_DIR}/lib/gpurewind)

find_path(ELFUTILS_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)
find_library(LIBDW_LIBRARY dw REQUIRED)
add_executable(gpurewind-stacks blocked_call.cc main.cc serve.cc unwinder.cc)
target_include_directories(gpurewind-stacks PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(gpurewind-stacks SYSTEM PRIVATE ${ELFUTILS_INCLUDE_DIR})
target_link_libraries(gpurewind-stacks PRIVATE ${LIBDW_LIBRARY})
set_target_properties(gpurewind-stacks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${helpers})
add_dependencies(supervisor gpurewind-stacks)

find_program(PY_SPY py-spy)
if(PY_SPY)
  file(MAKE_DIRECTORY ${helpers})
  file(CREATE_LINK ${PY_SPY} ${helpers}/py-spy SYMBOLIC)
endif()
