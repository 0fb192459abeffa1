# Error names come from NVIDIA's header, so that a trace can be read where there is no driver.
find_file(CUDA_DRIVER_HEADER cuda.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
file(STRINGS ${CUDA_DRIVER_HEADER} rows REGEX "^ +CUDA_(SUCCESS|ERROR_[A-Z0-9_]+) += +[0-9]+")
list(TRANSFORM rows REPLACE "^ +([A-Z0-9_]+) += +([0-9]+).*" "{\\2, \"\\1\"},")
list(JOIN rows "\n" rows)
file(CONFIGURE OUTPUT model/status_names.inc CONTENT "${rows}\n")

file(GLOB sources CONFIGURE_DEPENDS model/*.cc derived/*.cc)
add_library(trace STATIC ${sources})
target_link_libraries(trace PUBLIC base records)
target_compile_options(trace PRIVATE ${HOT_CODE_OPTIONS})

add_subdirectory(formats)
