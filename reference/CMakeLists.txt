find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(guardbit_reference STATIC ${sources})
target_link_libraries(guardbit_reference PRIVATE Eigen3::Eigen fmt::fmt hwy::hwy)
# These three are each compiled for other instruction sets.
guardbit_unity_by_folder(guardbit_reference product/simd.cpp product/values.cpp product/values_avx2.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE product/values_avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2 -mfma)
endif()
# By flag and not by file, so that the loader is free to pick the runtime that PyTorch ships.
separate_arguments(openmp NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
target_compile_options(guardbit_reference PRIVATE ${openmp})
target_link_options(guardbit_reference INTERFACE ${openmp})
