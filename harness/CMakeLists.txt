# Shared, so that every op and check that registers itself is linked in.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../reports/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(cli/main|torch/cuda)\\.cpp$")
include(../reports/page.cmake)
add_library(guardbit_harness SHARED ${sources} "${page_sources}")
target_compile_definitions(guardbit_harness PUBLIC GUARDBIT_VERSION="${PROJECT_VERSION}")
set_property(SOURCE base/paths.cpp PROPERTY COMPILE_DEFINITIONS BOOST_DLL_USE_STD_FS)
set_property(SOURCE probes/torch/device.cpp PROPERTY COMPILE_DEFINITIONS
  GUARDBIT_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
# For a program that was started without the launcher. The Python that builds a wheel does not stay.
set(python python3)
if(Python_EXECUTABLE AND NOT SKBUILD)
  set(python "${Python_EXECUTABLE}")
endif()
set_property(SOURCE run/worker.cpp PROPERTY COMPILE_DEFINITIONS GUARDBIT_PYTHON="${python}")
target_link_libraries(guardbit_harness
  PUBLIC guardbit_reference guardbit_kernels nlohmann_json::nlohmann_json
  PRIVATE Boost::headers pantor::inja pugixml::pugixml reproc++ Threads::Threads xxHash::headers
    ${CMAKE_DL_LIBS})

# The bundled cases and baselines, where an installed library finds them too.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/guardbit-data")
foreach(folder cases baselines)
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
  target_link_libraries(guardbit_harness_cuda PRIVATE guardbit_harness LibTorch::cuda CUDA::cudart)
  add_dependencies(guardbit guardbit_harness_cuda guardbit_kernels_cuda)
endif()
