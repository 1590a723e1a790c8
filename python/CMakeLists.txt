find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
cmake_path(GET LibTorch_c10 PARENT_PATH torch_lib)
find_library(LibTorch_torch_python torch_python HINTS "${torch_lib}" REQUIRED)

set(site "${PROJECT_BINARY_DIR}/python/site")
Python_add_library(guardbit_python MODULE WITH_SOABI native.cpp)
target_link_libraries(guardbit_python PRIVATE guardbit_harness "${LibTorch_torch_python}")
set_target_properties(guardbit_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${site}/guardbit" CXX_VISIBILITY_PRESET hidden)
# It only converts arguments, which is not worth optimising.
target_compile_options(guardbit_python PRIVATE -O0)

# In the build folder the package is links to its source, with what pip would add to make pytest
# find the plugin.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py *.html)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY "${site}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${module}" "${site}/${module}" SYMBOLIC)
endforeach()
set(library_folder ../..)
if(SKBUILD)
  set(library_folder guardbit/lib/guardbit)
endif()
configure_file(_guardbit_build.py.in "${site}/_guardbit_build.py" @ONLY)
file(WRITE "${site}/guardbit.dist-info/METADATA"
  "Metadata-Version: 2.1\nName: guardbit\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${site}/guardbit.dist-info/entry_points.txt" "[pytest11]\nguardbit = pytest_guardbit\n")
