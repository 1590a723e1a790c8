# For CMAKE_PROJECT_INCLUDE. Lets pip's builds find most of their objects in ccache, by naming
# headers as the default preset does. The compiler and the libraries are still the build's choice.

set(deps "${CMAKE_SOURCE_DIR}/.deps")
list(TRANSFORM CMAKE_PREFIX_PATH REPLACE "^${Python_ROOT_DIR}$" "${deps}")
cmake_path(GET Python_INCLUDE_DIR FILENAME python)
set(Python_INCLUDE_DIR "${deps}/include/${python}" CACHE PATH "" FORCE)
set(LibTorch_INCLUDE_DIR "${deps}/lib/${python}/site-packages/torch/include" CACHE PATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER "${deps}/bin/ccache;base_dir=${CMAKE_SOURCE_DIR}")
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)

# CMake's versions put this flag in different places.
set(CMAKE_CXX20_STANDARD_COMPILE_OPTION "")
string(APPEND CMAKE_CXX_FLAGS_RELEASE " -std=c++20")
