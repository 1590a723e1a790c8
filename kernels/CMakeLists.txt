find_package(hwy 1.2 REQUIRED)

add_library(guardbit_kernels SHARED)
target_link_libraries(guardbit_kernels
  PUBLIC LibTorch::cpu
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json)

# Parsing LibTorch's headers costs more than compiling our code, so a group is one compilation.
set_target_properties(guardbit_kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(guardbit_kernel_sources group)
  target_sources(guardbit_kernels PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

guardbit_kernel_sources(common observer.cpp support.cpp)
guardbit_kernel_sources(capture_copy capture_copy/front.cpp)
guardbit_kernel_sources(gemm_4bit gemm_4bit/front.cpp)
guardbit_kernel_sources(lm_head lm_head/front.cpp)
guardbit_kernel_sources(moe moe/front.cpp)

if(GUARDBIT_HAS_CUDA AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt")
  add_subdirectory(cuda)
endif()
