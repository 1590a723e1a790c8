add_executable(reference_tests
  format_test.cpp tensor_core_test.cpp tracked_test.cpp ops_test.cpp tiles_test.cpp)
target_link_libraries(reference_tests PRIVATE guardbit_reference hwy::hwy Catch2::Catch2WithMain)
catch_discover_tests(reference_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS reference)
