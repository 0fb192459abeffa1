add_library(diagnose STATIC figures.cc memory_owners.cc missing_rank.cc verdict.cc)
target_link_libraries(diagnose PUBLIC trace)
