// The vectorised loops of the MoE ops.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/simd/matrix.h"

namespace guardbit::simd {

/// For each of `rows` and a range of columns n: out[row, n] = w[n, :] . x[row / share, :].
/// `x` and `out` are f32, and all three have column stride 1. An output's bits depend only on the
/// two rows that are multiplied.
void multiply_expert(const Matrix& x, int64_t share, std::span<const int64_t> rows, const Matrix& w,
                     Range columns, const Matrix& out);

/// gate[i] = silu(gate[i]) * up[i], with the same bits wherever i lies.
void swiglu(float* gate, const float* up, int64_t count);

}  // namespace guardbit::simd
