// Products of bf16 operands with f32 sums, on x86 CPUs that have an instruction for them.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm_4bit/simd.h"
#include "kernels/simd/matrix.h"
#include "kernels/simd/pairs.h"

namespace guardbit::simd {

/// A dense bf16 row to multiply by a weight, and the dense f32 row that takes the products.
struct Bf16Row {
  const uint16_t* input = nullptr;
  float* output = nullptr;
};

// These need has_bf16_products(). An output's bits depend only on the two rows that are multiplied.
// Subnormals are flushed.

/// Computes a range of columns, for a bf16 weight [N, K] whose rows are dense.
void multiply_bf16(std::span<const Bf16Row> rows, const Matrix& weight, Range columns);

/// The same for at most kLargestFusedBatch rows, and a weight whose rows are `depth` elements in
/// whole blocks, each rounded to bf16.
/// Each 32 inputs come as the transpose of an 8 × 4 matrix, the order in which codes decode
/// fastest.
void multiply_bf16(std::span<const Bf16Row> rows, const Packed& weight, int64_t depth,
                   Range columns);

/// Stores in f32 `out`, or adds to it, the products of x with the first rows of a panel. Both
/// matrices have dense rows, and those of x are as deep as the panel.
void multiply_bf16_panel(const Matrix& x, const uint32_t* panel, const Matrix& out, bool adds);

}  // namespace guardbit::simd
