guardbit_library(Catch2
  https://github.com/catchorg/Catch2/archive/v3.16.0.tar.gz
  0957cae5821b17ce07f0833aaa52b5137643a8382203221f363a8303c109af34 3 CONFIG)
list(APPEND CMAKE_MODULE_PATH "${Catch2_DIR}" "${Catch2_SOURCE_DIR}/extras")
include(Catch)

# One test for each test_*.py in a folder whose tests import the package.
function(add_python_suites folder)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  file(GLOB suites CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/${folder}/test_*.py")
  foreach(suite IN LISTS suites)
    cmake_path(GET suite STEM name)
    add_test(NAME ${folder}/${name} COMMAND Python::Interpreter -m pytest -q -rs "${suite}")
    set_tests_properties(${folder}/${name} PROPERTIES LABELS python ENVIRONMENT
      "GUARDBIT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python/site;OMP_WAIT_POLICY=passive")
  endforeach()
endfunction()

add_subdirectory(reference)
add_subdirectory(kernels)
if(CMAKE_CROSSCOMPILING)  # An emulator runs those two. The rest start other programs.
  return()
endif()
add_subdirectory(harness)
add_subdirectory(benchmarks)
add_subdirectory(cli)
add_subdirectory(simt)
if(GUARDBIT_PYTHON)
  add_subdirectory(python)
  add_subdirectory(search)
  add_python_suites(diagnosis)
  add_python_suites(blocks)
  add_python_suites(portability)
  add_subdirectory(third_party)
endif()
add_subdirectory(examples)
add_subdirectory(package)
