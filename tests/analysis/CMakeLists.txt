file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_unit_test(analysis_test SOURCES ${sources} LIBRARIES report)
