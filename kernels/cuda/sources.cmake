# The CUDA backend's sources, for the real library and for the one that runs them on a CPU.

set(GUARDBIT_CUDA_DEVICE_SOURCES
  capture_copy/cuda_copy.cu
  gemm_4bit/cuda_dequantize.cu
  gemm_4bit/cuda_fused.cu
  lm_head/cuda_softmax.cu
  moe/cuda_f32_product.cu
  moe/cuda_group.cu
  moe/cuda_rows.cu
  moe/cuda_tensor_product.cu)
list(TRANSFORM GUARDBIT_CUDA_DEVICE_SOURCES PREPEND "${PROJECT_SOURCE_DIR}/kernels/")

# The host side includes no CUDA header, so both libraries take the same objects.
if(NOT TARGET guardbit_cuda_glue)
  set(glue capture_copy/cuda.cpp gemm_4bit/cuda.cpp lm_head/cuda.cpp moe/cuda.cpp)
  list(TRANSFORM glue PREPEND "${PROJECT_SOURCE_DIR}/kernels/")
  add_library(guardbit_cuda_glue OBJECT ${glue})
  target_link_libraries(guardbit_cuda_glue PUBLIC guardbit_kernels)
  # Hidden, so that the two libraries can be loaded side by side.
  set_target_properties(guardbit_cuda_glue PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET hidden)
endif()
