# Planted faults and sound kernels for `guardbit audit`, registered as `zoo::` ops.
add_library(guardbit_zoo SHARED
  plant.cpp arithmetic.cpp common_faults.cpp linear.cpp softmax.cpp norms.cpp attention.cpp
  copies.cpp moe.cpp lm_head.cpp gemm_4bit.cpp block_decoding.cpp quantized_linear.cpp
  quantizers.cpp activations.cpp)
target_link_libraries(guardbit_zoo PUBLIC guardbit_kernels)
target_compile_definitions(guardbit_zoo PRIVATE AT_PER_OPERATOR_HEADERS)
set_target_properties(guardbit_zoo PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(activations.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# All of the time goes to ATen, so optimising would only slow the build.
target_compile_options(guardbit_zoo PRIVATE -O0)
