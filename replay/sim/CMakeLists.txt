add_library(sim STATIC setting_text.cc simulation.cc tune.cc what_if.cc)
target_link_libraries(sim PUBLIC engine Threads::Threads)
