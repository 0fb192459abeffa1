add_executable(gpurewind
  arguments.cc
  cudnn_command.cc
  doctor_command.cc
  export_command.cc
  figures_output.cc
  host_output.cc
  gpu_command.cc
  gpu_options.cc
  nodes_output.cc
  output.cc
  output_file.cc
  own_programs.cc
  pack_command.cc
  progress.cc
  record_command.cc
  replay_command.cc
  replay_options.cc
  report_command.cc
  report_html.cc
  run_output.cc
  timeline_svg.cc
  tune_command.cc
  usage/completion.cc
  usage/examples.cc
  usage/mistakes.cc
  verdict_output.cc
  view_command.cc)
target_link_libraries(gpurewind PRIVATE diagnose doctor formats gpu_exact native sim supervisor
  CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(gpurewind gpurewind_preload)
# Fully optimising CLI11 takes most of a minute. With none, every command starts 2 ms later.
set_source_files_properties(arguments.cc PROPERTIES
  COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS GPUREWIND_VERSION="${PROJECT_VERSION}")
