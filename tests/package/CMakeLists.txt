add_executable(matcher_tests matcher_test.cpp)
target_link_libraries(matcher_tests PRIVATE guardbit_harness Catch2::Catch2WithMain)
target_compile_options(matcher_tests PRIVATE -O0)
catch_discover_tests(matcher_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS package)

if(GUARDBIT_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME package/launcher
    COMMAND Python::Interpreter -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/test_launcher.py")
  set_tests_properties(package/launcher PROPERTIES
    LABELS package ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python/site")
endif()
