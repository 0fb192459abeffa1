# Loaded into other people's programs: it needs only glibc, and exports only its hooks.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS preload/*.cc)
add_library(gpurewind_preload MODULE ${sources})
target_include_directories(gpurewind_preload SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# PyTorch's exceptions pass through our frames, which takes unwind tables and nothing more.
target_compile_options(gpurewind_preload PRIVATE -fno-exceptions -fno-rtti
  -fasynchronous-unwind-tables -fvisibility=hidden -ftls-model=initial-exec)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
target_link_options(gpurewind_preload PRIVATE -nostdlib++ -static-libgcc
  LINKER:--version-script=${exports},--no-undefined,--as-needed,-z,now,-z,nodelete)
target_link_libraries(gpurewind_preload PRIVATE records nvidia_headers Threads::Threads
  ${CMAKE_DL_LIBS})
# Its files define the C library's own functions, under declarations that must not meet.
set_target_properties(gpurewind_preload PROPERTIES LINK_DEPENDS ${exports} SKIP_BUILD_RPATH ON
  UNITY_BUILD OFF)
# conda's compiler adds its own folder to every RPATH.
file(GENERATE OUTPUT remove_rpath.cmake CONTENT
  "file(RPATH_REMOVE FILE \"$<TARGET_FILE:gpurewind_preload>\")")
add_custom_command(TARGET gpurewind_preload POST_BUILD
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_BINARY_DIR}/remove_rpath.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS supervisor/*.cc)
add_library(supervisor STATIC ${sources})
target_link_libraries(supervisor PUBLIC container Threads::Threads
  PRIVATE nvidia_headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_subdirectory(stacks)
add_subdirectory(doctor)
add_subdirectory(sandbox)
