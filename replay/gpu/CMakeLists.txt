# What the engine and its issuers share.
add_library(gpu_driver STATIC cuda_driver.cc gpus.cc)
target_link_libraries(gpu_driver PUBLIC engine nvidia_headers ${CMAKE_DL_LIBS})

add_library(gpu INTERFACE)
target_link_libraries(gpu INTERFACE gpu_driver sim)
