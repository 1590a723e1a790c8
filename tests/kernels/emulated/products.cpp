// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/gemm_4bit/simd_bf16.cpp"
#include "kernels/simd/bf16.cpp"
// NOLINTEND(bugprone-suspicious-include)
