# Finds the LibTorch that the five kernels, sim and the allocator probes are built for. Without one
# all else is built, unless the tests are.

option(GUARDBIT_LIBTORCH "Build the parts that link LibTorch" ON)

if(SKBUILD AND NOT LibTorch_ROOT)
  # pip hides the user's own packages from a build.
  execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/torch_requirement.py"
    OUTPUT_VARIABLE LibTorch_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(GUARDBIT_LIBTORCH)
  find_package(LibTorch 2.11)
endif()
if(NOT LibTorch_FOUND AND GUARDBIT_TESTS)
  message(FATAL_ERROR "The tests need LibTorch 2.11 or newer. Pass -DGUARDBIT_TESTS=OFF to do without.")
endif()

# Sets `variable` to a text in torch/version.py. It is empty for None, and for a LibTorch with no
# Python package.
function(guardbit_torch_says variable name)
  cmake_path(GET LibTorch_INCLUDE_DIR PARENT_PATH folder)
  set(line "")
  if(EXISTS "${folder}/version.py")
    file(STRINGS "${folder}/version.py" line REGEX "^${name}[ :].*= '")
  endif()
  string(REGEX REPLACE ".*= '(.*)'.*" "\\1" text "${line}")
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()
