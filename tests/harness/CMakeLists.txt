add_executable(harness_tests device_test.cpp large_test.cpp lower_bounds_test.cpp seeds_test.cpp)
target_link_libraries(harness_tests PRIVATE guardbit_harness Catch2::Catch2WithMain)
target_compile_definitions(harness_tests PRIVATE GUARDBIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
catch_discover_tests(harness_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS harness)

add_test(NAME "the quick tier matches its baselines on cpu and sim"
  COMMAND guardbit run --device cpu --device sim --require-baseline --out "${PROJECT_BINARY_DIR}/quick"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")

add_test(NAME "the audit catches every fault, passes every sound kernel and names no wrong cause"
  COMMAND guardbit audit --no-rules)
