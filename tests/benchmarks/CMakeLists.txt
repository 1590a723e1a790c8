add_executable(gate_tests gate_test.cpp statistics_test.cpp)
target_link_libraries(gate_tests PRIVATE guardbit_gate Catch2::Catch2WithMain)
set_target_properties(gate_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(gate_tests PRIVATE -O0)
catch_discover_tests(gate_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS benchmarks)

add_library(planted_speed MODULE planted_speed.cpp)
target_link_libraries(planted_speed PRIVATE guardbit_kernels)
target_link_options(planted_speed PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>")
