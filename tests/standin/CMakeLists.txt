add_executable(standin_runtime_job runtime_job.cu)
set_target_properties(standin_runtime_job PROPERTIES CUDA_ARCHITECTURES 80-real)
target_compile_options(standin_runtime_job PRIVATE --default-stream=per-thread)

add_unit_test(standin_launcher_test SOURCES launcher_test.cc
  LIBRARIES nlohmann_json::nlohmann_json RUNS gpurewind-standin standin_runtime_job)

# These are CUDA programs themselves, and run on the stand-in.
set(CMAKE_TEST_LAUNCHER ${PROJECT_BINARY_DIR}/bin/gpurewind-standin --gpus 2 --memory 256MiB --)
add_unit_test(standin_driver_test SOURCES driver_test.cc cupti_test.cc libraries_test.cc
  LIBRARIES nvidia_headers standin_driver standin_runtime standin_cupti standin_cublas
    standin_cudnn standin_nccl standin_nvml ${CMAKE_DL_LIBS} RUNS gpurewind-standin)
