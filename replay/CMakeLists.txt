add_subdirectory(trace)
add_subdirectory(native)
add_subdirectory(formats)
add_subdirectory(diagnose)
