// The vectorised loops of the MoE ops.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/simd/matrix.h"

namespace guardbit::simd {

/// For each row and a range of columns n: output[n] = (w[n, :] . input) * scale. `w` has column
/// stride 1. An output's bits depend only on the two rows that are multiplied.
void multiply_expert(std::span<const RowProduct> rows, const Matrix& w, Range columns);

/// The power of two by which Scaling::kRow divides a row.
float row_scale(const float* row, int64_t count);

/// Divides a row by `scale`, a power of two, rounds it to `format` and writes that as f32.
void stage_row(const float* row, int64_t count, float scale, Format format, float* out);

/// Rounds into a row of `out` the weighted sum, in order, of dense `results` [slots, out.columns].
void add_slots(const float* results, std::span<const float> weights, const Matrix& out,
               int64_t row);

/// gate[i] = silu(gate[i]) * up[i], with the same bits wherever i lies.
void swiglu(float* gate, const float* up, int64_t count);

}  // namespace guardbit::simd
