add_library(conditional_faults MODULE conditional_faults.cpp)
target_link_libraries(conditional_faults PRIVATE guardbit_kernels)

find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM name)
  add_test(NAME search/${name} COMMAND Python::Interpreter -m pytest -q -rs "${suite}")
  set_tests_properties(search/${name} PROPERTIES LABELS python ENVIRONMENT
    "GUARDBIT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python/site;OMP_WAIT_POLICY=passive")
endforeach()
