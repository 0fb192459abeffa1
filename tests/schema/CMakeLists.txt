add_unit_test(container_test SOURCES container_test.cc LIBRARIES container)
