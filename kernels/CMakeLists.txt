# The harness reads safetensors too, with no LibTorch at hand.
add_library(guardbit_io STATIC io/json.cpp io/other_formats.cpp io/safetensors_format.cpp)
target_link_libraries(guardbit_io PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(guardbit_io PROPERTIES UNITY_BUILD ON)
if(NOT LibTorch_FOUND)
  return()
endif()

add_library(guardbit_kernels SHARED)
target_link_libraries(guardbit_kernels
  PUBLIC LibTorch::cpu
  PRIVATE guardbit_io hwy::hwy nlohmann_json::nlohmann_json)

# Parsing LibTorch's headers costs more than compiling our code, so a group is one compilation.
set_target_properties(guardbit_kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(guardbit_kernel_sources group)
  target_sources(guardbit_kernels PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

guardbit_kernel_sources(files
  observer.cpp support.cpp io/safetensors.cpp
  activations/gpt2_checkpoint.cpp gemm_4bit/checkpoint.cpp)
guardbit_kernel_sources(framework
  activations/front.cpp activations/autocast_scope.cpp activations/gpt2.cpp autograd.cpp)
guardbit_kernel_sources(ops
  bf16_product.cpp capture_copy/front.cpp capture_copy/cpu.cpp capture_copy/portable.cpp
  capture_copy/layer_capture.cpp
  gemm_4bit/front.cpp gemm_4bit/cpu.cpp gemm_4bit/portable.cpp
  lm_head/front.cpp lm_head/cpu.cpp lm_head/portable.cpp lm_head/tiles.cpp
  moe/front.cpp moe/cpu.cpp moe/portable.cpp moe/steps.cpp)

# In no group: each of the simd files is compiled for instruction sets of its own.
target_sources(guardbit_kernels PRIVATE
  cpu_target.cpp capture_copy/simd.cpp gemm_4bit/simd.cpp gemm_4bit/simd_fused.cpp
  gemm_4bit/simd_bf16.cpp lm_head/simd.cpp moe/simd.cpp simd/bf16.cpp simd/pairs.cpp)

if(GUARDBIT_HAS_CUDA AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt")
  add_subdirectory(cuda)
endif()
