add_unit_test(watch_test
  SOURCES ../recorded_job.cc watched_job.cc cgroup_test.cc deaths_test.cc evidence_test.cc
    hangs_test.cc quiet_jobs_test.cc source_blocks_test.cc stall_detector_test.cc unrecorded_test.cc
  LIBRARIES native diagnose supervisor
  RUNS gpurewind gpurewind-standin cuda_job)
