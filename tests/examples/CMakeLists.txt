# Runs examples/ as a user would, against this build installed in a scratch prefix.

# Never built: it gives clang-tidy a command for each example.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/examples/cpp/*.cpp")
add_library(examples_for_lint OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(examples_for_lint PRIVATE guardbit_harness Catch2::Catch2)

if(NOT GUARDBIT_PYTHON)
  return()
endif()

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/prefix")
add_test(NAME examples/install COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${prefix}")
add_test(NAME examples/uninstall COMMAND "${CMAKE_COMMAND}" -E rm -rf "${prefix}")
set_tests_properties(examples/install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(examples/uninstall PROPERTIES FIXTURES_CLEANUP installed)

find_package(Python REQUIRED COMPONENTS Interpreter)
cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_folder)
set(environment
  "PATH=path_list_prepend:${cmake_folder}"
  "PATH=path_list_prepend:${prefix}/bin"
  "PYTHONPATH=set:${PROJECT_BINARY_DIR}/python/site"
  "CMAKE_PREFIX_PATH=set:${prefix}"
  "Catch2_DIR=set:${Catch2_DIR}"
  "CXX=set:${CMAKE_CXX_COMPILER}")
foreach(part python command cpp)
  add_test(NAME examples/${part} COMMAND Python::Interpreter -m pytest -q
    "${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py" -k test_${part})
  set_tests_properties(examples/${part} PROPERTIES
    LABELS examples FIXTURES_REQUIRED installed ENVIRONMENT_MODIFICATION "${environment}")
endforeach()
