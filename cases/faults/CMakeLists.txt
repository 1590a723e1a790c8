# Faulty versions of the production kernels, registered as `faults::` ops. Nothing in kernels/ links them.
add_library(guardbit_faults SHARED
  activations.cpp capture_copy.cpp gemm_4bit.cpp lm_head.cpp moe.cpp)
target_link_libraries(guardbit_faults PUBLIC guardbit_kernels)
set_target_properties(guardbit_faults PROPERTIES UNITY_BUILD ON)
