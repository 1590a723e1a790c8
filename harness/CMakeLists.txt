# Shared, so that every op and check that registers itself is linked in.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(cli/main|torch/cuda)\\.cpp$")
add_library(guardbit_harness SHARED ${sources})
guardbit_unity_by_folder(guardbit_harness)
target_compile_definitions(guardbit_harness PUBLIC GUARDBIT_VERSION="${PROJECT_VERSION}")
# For a program that was started without the launcher. The Python that builds a wheel does not stay.
set(python python3)
if(Python_EXECUTABLE AND NOT SKBUILD)
  set(python "${Python_EXECUTABLE}")
endif()
target_compile_definitions(guardbit_harness PRIVATE BOOST_DLL_USE_STD_FS GUARDBIT_PYTHON="${python}"
  GUARDBIT_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_link_libraries(guardbit_harness
  PUBLIC guardbit_reference guardbit_kernels nlohmann_json::nlohmann_json
  PRIVATE guardbit_reports Boost::headers fmt::fmt reproc++ Threads::Threads xxHash::headers
    ${CMAKE_DL_LIBS})

# The bundled cases and baselines, where an installed library finds them too.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/guardbit-data")
foreach(folder cases baselines ggml)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${PROJECT_BINARY_DIR}/guardbit-data/${folder}" SYMBOLIC)
endforeach()

add_executable(guardbit cli/main.cpp)
target_link_libraries(guardbit PRIVATE guardbit_harness CLI11::CLI11 guardbit_faults)
# No symbol of the planted faults is named; loading their library registers them.
target_link_options(guardbit PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>")
# Option parsing is not worth the half minute that optimising CLI11 takes.
target_compile_options(guardbit PRIVATE -O0)

if(GUARDBIT_HAS_CUDA)
  add_library(guardbit_harness_cuda MODULE probes/torch/cuda.cpp)
  target_link_libraries(guardbit_harness_cuda PRIVATE guardbit_harness LibTorch::cuda CUDA::cudart fmt::fmt)
endif()
