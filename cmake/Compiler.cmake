# Refuses a compiler that is too old before anything is fetched or built.

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <format>\nint main() { return sizeof(std::format_error); }"
  GUARDBIT_HAS_FORMAT)
if(NOT GUARDBIT_HAS_FORMAT)
  unset(GUARDBIT_HAS_FORMAT CACHE)
  message(FATAL_ERROR
    "guardbit needs a compiler with C++20's std::format, such as GCC 13 or newer, but "
    "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} and has none. "
    "Name another with the variable CXX, as in `CXX=g++-14 pip install ...`, or use a Python "
    "from a conda environment that has conda-forge's cxx-compiler.")
endif()
