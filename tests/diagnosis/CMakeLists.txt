find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM name)
  add_test(NAME diagnosis/${name} COMMAND Python::Interpreter -m pytest -q -rs "${suite}")
  set_tests_properties(diagnosis/${name} PROPERTIES LABELS python ENVIRONMENT
    "GUARDBIT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python/site;OMP_WAIT_POLICY=passive")
endforeach()
