add_library(gpu_exact STATIC address_history.cc capture.cc cudnn_reissue.cc cudnn_rejections.cc
  exact_replay.cc lifetimes.cc loaded_kernels.cc native_sites.cc program.cc recorded_kernels.cc
  relocator.cc transfers.cc)
target_link_libraries(gpu_exact PUBLIC gpu PRIVATE xxHash::xxhash elfutils::dw)
