# For code that runs once an event. Nothing replaces its functions, so they may be inlined.
set(HOT_CODE_OPTIONS -fno-semantic-interposition)

add_subdirectory(trace)
add_subdirectory(native)
add_subdirectory(formats)
add_subdirectory(diagnose)
add_subdirectory(allocators)
add_subdirectory(engine)
add_subdirectory(sim)
add_subdirectory(gpu)
