// The vectorised loops of the 4-bit ops.
#pragma once

#include <cstdint>

#include "kernels/gemm_4bit/codes.h"
#include "kernels/simd/matrix.h"

namespace guardbit::simd {

/// A flattened 4-bit tensor in dense memory.
struct Packed {
  const uint8_t* bytes = nullptr;
  QuantType type = QuantType::kNf4;
  int64_t blocksize = 0;
  const float* absmax = nullptr;
  /// Null unless the scales are nested.
  const uint8_t* absmax_8bit = nullptr;
  const float* absmax_code = nullptr;
  float absmax_offset = 0;
};

/// Decodes a range of elements, which begins at a multiple of 32, into the one row of `out`,
/// from `column` on.
void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column);

/// Computes a range of columns of f32 `out` [M,N], for a weight whose rows are whole blocks.
/// `a` is f32 [M,K], with column stride 1.
void multiply_4bit(const Matrix& a, const Packed& weight, Range columns, const Matrix& out);

/// Quantises a range of blocks of the one row of `w`, into their places in `bytes` and `absmax`.
void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax);

}  // namespace guardbit::simd
