add_library(planted MODULE planted/values.cpp planted/effects.cpp planted/trouble.cpp)
target_link_libraries(planted PRIVATE guardbit_kernels)
set_target_properties(planted PROPERTIES UNITY_BUILD ON)

if(GUARDBIT_HAS_CUDA)
  add_library(planted_cuda MODULE planted/cuda.cpp)
  target_link_libraries(planted_cuda PRIVATE LibTorch::cuda CUDA::cudart)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB_RECURSE suites CONFIGURE_DEPENDS test_*.py)
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM name)
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -rs "${suite}")
  set_tests_properties(${name} PROPERTIES LABELS cli ENVIRONMENT
    "GUARDBIT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python/site")
endforeach()
set_tests_properties(test_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
