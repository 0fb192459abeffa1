add_subdirectory(formats)
