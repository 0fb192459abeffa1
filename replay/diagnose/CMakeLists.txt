# Replays need the figures, and diagnoses need replays.
add_library(figures STATIC figures.cc memory_owners.cc)
target_link_libraries(figures PUBLIC trace)

add_library(diagnose STATIC
  completion.cc
  device_fault.cc
  diagnose.cc
  digest.cc
  fallout.cc
  healthy.cc
  job.cc
  killed.cc
  missing_rank.cc
  out_of_memory.cc
  unknown.cc
  verdict.cc)
target_link_libraries(diagnose PUBLIC figures sim)
