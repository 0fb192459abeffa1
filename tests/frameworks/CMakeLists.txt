# Each test_*.py is one test of the tier that needs PyTorch.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME frameworks.${name}
    COMMAND ${PROJECT_SOURCE_DIR}/dev python -m pytest -q -rs ${file})
  set_tests_properties(frameworks.${name} PROPERTIES LABELS frameworks TIMEOUT 900
    ENVIRONMENT "GPUREWIND_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endforeach()
