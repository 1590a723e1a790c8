add_executable(kernel_tests
  support.cpp activations_test.cpp capture_copy_test.cpp gemm_4bit_test.cpp lm_head_test.cpp
  moe_test.cpp safetensors_test.cpp faulty_kernels_test.cpp)
target_link_libraries(kernel_tests PRIVATE guardbit_kernels hwy::hwy Catch2::Catch2WithMain)

# The faulty versions are loaded at run time, as a user's ops would be.
add_dependencies(kernel_tests guardbit_faults)
target_compile_definitions(kernel_tests PRIVATE GUARDBIT_FAULTS="$<TARGET_FILE:guardbit_faults>")
target_link_libraries(kernel_tests PRIVATE ${CMAKE_DL_LIBS})

# The work is done in the libraries, so optimising the tests would only slow the build.
set_target_properties(kernel_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(kernel_tests PRIVATE -O0)

catch_discover_tests(kernel_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS kernels)

if(CMAKE_CROSSCOMPILING)
  return()
endif()

# The products of AVX512-BF16 in plain C++, to be preloaded in place of the real ones.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(emulated_bf16 MODULE emulated/cpu.cpp emulated/products.cpp)
  target_include_directories(emulated_bf16 BEFORE PRIVATE emulated)
  target_include_directories(emulated_bf16 SYSTEM PRIVATE
    $<TARGET_PROPERTY:LibTorch::cpu,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(emulated_bf16 PRIVATE -Wno-psabi)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME test_cpu_targets
  COMMAND Python::Interpreter -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/test_cpu_targets.py")
set_tests_properties(test_cpu_targets PROPERTIES
  LABELS kernels ENVIRONMENT "GUARDBIT_BUILD=${PROJECT_BINARY_DIR}")
