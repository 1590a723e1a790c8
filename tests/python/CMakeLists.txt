find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM name)
  add_test(NAME python/${name} COMMAND Python::Interpreter -m pytest -q -rs "${suite}")
  set_tests_properties(python/${name} PROPERTIES LABELS python
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python/site;OMP_WAIT_POLICY=passive")
endforeach()
set_tests_properties(python/test_on_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
