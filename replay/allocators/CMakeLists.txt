add_library(allocators STATIC
  async.cc bfc.cc block_heap.cc cupy.cc direct.cc options.cc pending_frees.cc pinned.cc registry.cc
  torch.cc torch_settings.cc)
target_link_libraries(allocators PUBLIC trace)
target_compile_options(allocators PRIVATE ${HOT_CODE_OPTIONS})
