find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ops/*.cpp)
add_library(guardbit_reference STATIC ${sources})
target_link_libraries(guardbit_reference PRIVATE hwy::hwy)
# By flag and not by file, so that the loader is free to pick the runtime that PyTorch ships.
separate_arguments(openmp NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
target_compile_options(guardbit_reference PRIVATE ${openmp})
target_link_options(guardbit_reference INTERFACE ${openmp})
