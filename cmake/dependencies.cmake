find_package(Threads REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(simdutf CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8.h REQUIRED)

# xxHash ships no CMake package.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
add_library(xxHash::xxhash UNKNOWN IMPORTED)
set_target_properties(xxHash::xxhash PROPERTIES
  IMPORTED_LOCATION ${XXHASH_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${XXHASH_INCLUDE_DIR})

find_path(LIBDW_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)
find_library(LIBDW_LIBRARY dw REQUIRED)
add_library(elfutils::dw UNKNOWN IMPORTED)
set_target_properties(elfutils::dw PROPERTIES
  IMPORTED_LOCATION ${LIBDW_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${LIBDW_INCLUDE_DIR})

# Headers only: NVIDIA's libraries are loaded at run time, so every program starts without them.
find_package(CUDAToolkit REQUIRED)
find_path(CUPTI_INCLUDE_DIR cupti.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
  ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include REQUIRED)
find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h REQUIRED)
add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${CUPTI_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
