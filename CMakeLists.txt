cmake_minimum_required(VERSION 3.25)
include(cmake/Conda.cmake)
project(guardbit VERSION 0.1.0 LANGUAGES CXX)

option(GUARDBIT_CUDA "Build the CUDA kernels if nvcc and a CUDA build of LibTorch are found" ON)
option(GUARDBIT_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(GUARDBIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(GUARDBIT_SANITIZE "Build with ASan and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

include(cmake/Compiler.cmake)
include(cmake/Torch.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# With contraction off, bits depend on the source alone and not on what a compiler fuses.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>")
if(GUARDBIT_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()
include_directories("${PROJECT_SOURCE_DIR}")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_library(guardbit_older_runtime STATIC cmake/older_runtime.cpp)
  link_libraries("$<BUILD_INTERFACE:guardbit_older_runtime>")
endif()

include(cmake/Cuda.cmake)

add_subdirectory(reference)
add_subdirectory(kernels)
add_subdirectory(harness)
add_subdirectory(reports)
add_subdirectory(ggml)
if(LibTorch_FOUND)
  add_subdirectory(cases/faults)
  add_subdirectory(audit)
  add_subdirectory(benchmarks)
endif()
if(GUARDBIT_PYTHON)
  add_subdirectory(python)
endif()

# All that is installed. The target `guardbit` is only the command, on cpu and sim.
add_custom_target(product)
foreach(target guardbit guardbit-audit guardbit-bench guardbit_harness_cuda guardbit_kernels_cuda
    guardbit_ggml guardbit_native)
  if(TARGET ${target})
    add_dependencies(product ${target})
  endif()
endforeach()

include(cmake/Install.cmake)

if(GUARDBIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
