# Refuses a compiler that is too old before anything is fetched or built.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR
    "guardbit needs GCC 11 or newer, but ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
    "Name another with the variable CXX, as in `CXX=g++-12 pip install ...`, or use a Python "
    "from a conda environment that has conda-forge's cxx-compiler.")
endif()
