# Runs the CUDA kernels' source on the CPU. See docs/cuda.md.

find_package(Boost CONFIG REQUIRED COMPONENTS context)
include("${PROJECT_SOURCE_DIR}/kernels/cuda/sources.cmake")

add_library(simt_emulator OBJECT block.cpp instructions.cpp runtime.cpp)
target_link_libraries(simt_emulator PUBLIC guardbit_kernels Boost::context)
set_target_properties(simt_emulator PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Compiles a .cu file as C++, with the headers in shadow/ in place of the real ones.
function(simt_kernel target source)
  set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp")
  file(CONFIGURE OUTPUT "${wrapper}"
    CONTENT "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  add_library(${target} OBJECT "${wrapper}")
  target_include_directories(${target} BEFORE PRIVATE shadow)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

foreach(source IN LISTS GUARDBIT_CUDA_DEVICE_SOURCES)
  cmake_path(GET source STEM stem)
  simt_kernel(simt_${stem} "${source}")
  list(APPEND kernels simt_${stem})
endforeach()

add_library(guardbit_simt SHARED)
target_link_libraries(guardbit_simt PRIVATE guardbit_cuda_glue simt_emulator ${kernels})
