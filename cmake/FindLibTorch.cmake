# Finds LibTorch, under LibTorch_ROOT or else in the `torch` package of the Python at hand.
# PyTorch's own TorchConfig.cmake is not used: in a CUDA build it demands a CUDA toolkit.
#
# Defines LibTorch::cpu and, where the build of PyTorch has CUDA, LibTorch::cuda.

if(NOT LibTorch_ROOT)
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE LibTorch_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

find_path(LibTorch_INCLUDE_DIR torch/headeronly/version.h HINTS "${LibTorch_ROOT}/include")
foreach(name c10 torch_cpu c10_cuda torch_cuda)
  find_library(LibTorch_${name} ${name} HINTS "${LibTorch_ROOT}/lib")
endforeach()

if(LibTorch_INCLUDE_DIR)
  file(READ "${LibTorch_INCLUDE_DIR}/torch/headeronly/version.h" header)
  string(REGEX MATCH "\"([0-9]+\\.[0-9]+\\.[0-9]+)" ignored "${header}")
  set(LibTorch_VERSION "${CMAKE_MATCH_1}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_torch_cpu LibTorch_c10 LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Install torch 2.11 or newer with pip, or pass -DLibTorch_ROOT=<folder with lib/>.")

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  # at::parallel_for is inlined from a header, and runs on one thread unless OpenMP is on.
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_library(LibTorch::cpu INTERFACE IMPORTED)
  target_include_directories(LibTorch::cpu INTERFACE
    "${LibTorch_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
  # By flag and not by file, so that the loader is free to pick the runtime that PyTorch ships.
  separate_arguments(openmp NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
  target_compile_options(LibTorch::cpu INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${openmp}>")
  target_link_options(LibTorch::cpu INTERFACE ${openmp})
  target_link_libraries(LibTorch::cpu INTERFACE "${LibTorch_torch_cpu}" "${LibTorch_c10}")

  if(LibTorch_torch_cuda)
    add_library(LibTorch::cuda INTERFACE IMPORTED)
    target_link_libraries(LibTorch::cuda INTERFACE
      "${LibTorch_torch_cuda}" "${LibTorch_c10_cuda}" LibTorch::cpu)
  endif()
endif()
