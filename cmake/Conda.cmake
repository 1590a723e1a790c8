# For pip: a Python from conda brings its environment's compilers and libraries, activated or not.
# scikit-build-core sets Python_ROOT_DIR to the base prefix, also in a venv.

if(SKBUILD AND EXISTS "${Python_ROOT_DIR}/conda-meta")
  list(APPEND CMAKE_PREFIX_PATH "${Python_ROOT_DIR}")
  if(EXISTS "${Python_ROOT_DIR}/bin/c++" AND NOT DEFINED ENV{CXX})
    set(ENV{CC} "${Python_ROOT_DIR}/bin/cc")
    set(ENV{CXX} "${Python_ROOT_DIR}/bin/c++")
  endif()
endif()
