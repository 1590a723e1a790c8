include(sources.cmake)

add_library(guardbit_kernels_cuda SHARED runtime.cpp ${GUARDBIT_CUDA_DEVICE_SOURCES})
set_target_properties(guardbit_kernels_cuda PROPERTIES
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
# As on the host, only an FMA that the source spells out is fused.
target_compile_options(guardbit_kernels_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>")

# The stream and the cuBLAS handle are PyTorch's, so link the CUDA libraries that came with it, if any.
cmake_path(GET LibTorch_torch_cuda PARENT_PATH torch_lib)
foreach(name cublas cudart)
  find_library(GUARDBIT_${name} NAMES lib${name}.so.${CUDAToolkit_VERSION_MAJOR} ${name} REQUIRED
    HINTS "${torch_lib}" "${torch_lib}/../../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib"
          "${CUDAToolkit_LIBRARY_DIR}")
endforeach()
target_include_directories(guardbit_kernels_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(guardbit_kernels_cuda PRIVATE
  guardbit_cuda_glue LibTorch::cuda "${GUARDBIT_cublas}" "${GUARDBIT_cudart}")
