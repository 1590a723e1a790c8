# Both libraries are shared, so that every op and check that registers itself is linked in.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/harness/(api|cli/main|probes/torch/.*)\\.cpp$")
add_library(guardbit_core SHARED ${sources})
guardbit_unity_by_folder(guardbit_core)
target_compile_options(guardbit_core PRIVATE -fopenmp-simd)
target_compile_definitions(guardbit_core PUBLIC GUARDBIT_VERSION="${PROJECT_VERSION}")
# For a program that was started without the launcher. The Python that builds a wheel does not stay.
set(python python3)
if(Python_EXECUTABLE AND NOT SKBUILD)
  set(python "${Python_EXECUTABLE}")
endif()
target_compile_definitions(guardbit_core PRIVATE BOOST_DLL_USE_STD_FS GUARDBIT_PYTHON="${python}"
  GUARDBIT_LIBRARY_SUFFIX="${CMAKE_SHARED_LIBRARY_SUFFIX}")
target_link_libraries(guardbit_core
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,guardbit_reference>" guardbit_io guardbit_reports
    Boost::headers fmt::fmt reproc++ Threads::Threads xxHash::headers ${CMAKE_DL_LIBS})

# The bundled cases and baselines, where an installed library finds them too.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/guardbit-data")
foreach(folder cases baselines ggml)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${PROJECT_BINARY_DIR}/guardbit-data/${folder}" SYMBOLIC)
endforeach()

add_executable(guardbit cli/main.cpp)
target_link_libraries(guardbit PRIVATE guardbit_core CLI11::CLI11)
# Option parsing is not worth the half minute that optimising CLI11 takes.
target_compile_options(guardbit PRIVATE -O0)

if(NOT LibTorch_FOUND)
  return()
endif()

# The LibTorch part, which the command loads when it needs it.
file(GLOB sources CONFIGURE_DEPENDS api.cpp probes/torch/*.cpp)
list(FILTER sources EXCLUDE REGEX "/cuda\\.cpp$")
add_library(guardbit_harness SHARED ${sources})
set_target_properties(guardbit_harness PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(guardbit_harness PRIVATE
  GUARDBIT_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_link_libraries(guardbit_harness PUBLIC guardbit_core guardbit_kernels PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
add_dependencies(guardbit guardbit_harness guardbit_faults)

if(GUARDBIT_HAS_CUDA)
  add_library(guardbit_harness_cuda MODULE probes/torch/cuda.cpp)
  target_link_libraries(guardbit_harness_cuda PRIVATE guardbit_harness LibTorch::cuda CUDA::cudart fmt::fmt)
endif()
