find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME packaging COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_install.py -v)
set_tests_properties(packaging PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
