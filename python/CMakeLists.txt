find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# It uses the limited API of Python 3.10, and only converts arguments.
function(guardbit_python_module target)
  Python_add_library(${target} MODULE ${ARGN})
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030A0000)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endfunction()

set(site "${PROJECT_BINARY_DIR}/python/site")
guardbit_python_module(guardbit_native
  binding/native.cpp binding/python_subject.cpp binding/request.cpp binding/values.cpp)
target_link_libraries(guardbit_native PRIVATE guardbit_core ${CMAKE_DL_LIBS})
set_target_properties(guardbit_native PROPERTIES
  OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY "${site}/guardbit")
# An earlier build's would be imported first.
file(GLOB outdated "${site}/guardbit/_native.cpython-*")
if(outdated)
  file(REMOVE ${outdated})
endif()

if(LibTorch_FOUND)
  cmake_path(GET LibTorch_c10 PARENT_PATH torch_lib)
  find_library(LibTorch_torch_python torch_python HINTS "${torch_lib}" REQUIRED)
  guardbit_python_module(guardbit_python binding/libtorch_part.cpp)
  target_link_libraries(guardbit_python PRIVATE guardbit_harness "${LibTorch_torch_python}")
  set_target_properties(guardbit_python PROPERTIES PREFIX lib SUFFIX "${CMAKE_SHARED_LIBRARY_SUFFIX}")
  add_dependencies(guardbit_native guardbit_python)
  guardbit_torch_says(torch_version __version__)
  string(REGEX REPLACE "\\+.*" "" torch_version "${torch_version}")
  guardbit_torch_says(torch_commit git_version)
endif()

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
