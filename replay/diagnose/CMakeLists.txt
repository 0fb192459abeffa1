add_library(diagnose STATIC
  attempt_view.cc
  capacity.cc
  collective_mismatch.cc
  collective_tail.cc
  device_fault.cc
  device_tenants.cc
  diagnose.cc
  digest.cc
  fallout.cc
  faults.cc
  fragmentation.cc
  healthy.cc
  job.cc
  kernel_timeout.cc
  killed.cc
  last_words.cc
  leak.cc
  library_workspace.cc
  memory_autopsy.cc
  memory_case.cc
  memory_growth.cc
  memory_ledger.cc
  memory_trends.cc
  missing_rank.cc
  neighbour.cc
  out_of_memory.cc
  rejected_call.cc
  replay_advice.cc
  run_ahead.cc
  standstill.cc
  survey.cc
  unknown.cc
  verdict.cc
  waits.cc
  whereabouts.cc)
target_link_libraries(diagnose PUBLIC sim)

# Failures of the host, from the supervisor's evidence.
target_sources(diagnose PRIVATE
  fork_after_init.cc host_error.cc host_hang.cc host_notes.cc host_oom.cc shm_full.cc
  host/error_output.cc host/hang.cc host/host_figures.cc host/memory_state.cc host/origin.cc
  host/outside.cc host/stacks.cc host/stall.cc)
