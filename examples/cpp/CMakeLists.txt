cmake_minimum_required(VERSION 3.25)
project(guardbit_examples LANGUAGES CXX)

find_package(guardbit 0.1 REQUIRED)
find_package(Catch2 3 REQUIRED)

add_executable(quantized_layer quantized_layer.cpp)
target_link_libraries(quantized_layer PRIVATE guardbit::kernels)

add_executable(softmax_test softmax_test.cpp)
target_link_libraries(softmax_test PRIVATE guardbit::harness Catch2::Catch2WithMain)

# This one needs only LibTorch, however that is found.
add_library(kernels MODULE kernels.cpp)
target_link_libraries(kernels PRIVATE LibTorch::cpu)
set_target_properties(kernels PROPERTIES PREFIX "" CXX_STANDARD 20)
