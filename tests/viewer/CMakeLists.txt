add_library(viewer_test_jobs STATIC jobs.cc)
target_link_libraries(viewer_test_jobs PUBLIC trace)

add_unit_test(view_model_test SOURCES view_model_test.cc LIBRARIES view_model viewer_test_jobs)

find_package(PNG REQUIRED)
add_unit_test(view_command_test SOURCES view_command_test.cc picture.cc
  LIBRARIES native viewer_test_jobs PNG::PNG RUNS gpurewind gpurewind-view)
