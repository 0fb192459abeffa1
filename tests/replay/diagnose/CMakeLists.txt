add_unit_test(diagnose_test SOURCES faults_test.cc memory_test.cc ranks_test.cc LIBRARIES diagnose formats)
