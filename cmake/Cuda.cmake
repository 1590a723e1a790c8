# Sets GUARDBIT_HAS_CUDA, and enables the CUDA language when it is true.

set(GUARDBIT_HAS_CUDA OFF)
if(GUARDBIT_CUDA AND TARGET LibTorch::cuda)
  include(CheckLanguage)
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # Machine code for Hopper, and PTX that the driver compiles for any other GPU from Turing on.
    set(CMAKE_CUDA_ARCHITECTURES "75-virtual;80-virtual;90" CACHE STRING "GPUs to compile for")
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
    enable_language(CUDA)
    find_package(CUDAToolkit REQUIRED)
    set(GUARDBIT_HAS_CUDA ON)
  endif()
endif()
message(STATUS "guardbit CUDA kernels: ${GUARDBIT_HAS_CUDA}")
