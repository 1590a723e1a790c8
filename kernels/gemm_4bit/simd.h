// The vectorised loops of the 4-bit ops.
#pragma once

#include <cstdint>
#include <span>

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

  [[gnu::always_inline]] float scale(uint64_t block) const {
    if (absmax_8bit == nullptr) return absmax[block];
    return absmax_code[absmax_8bit[block]] * absmax[block / kNestedBlocksize] + absmax_offset;
  }
};

/// Decodes a range of elements, which begins at a multiple of 32, into the one row of `out`,
/// from `column` on.
void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column);

/// Writes a row of `a`, whose width is a multiple of 32, in f32 and in multiply_4bit's order.
void arrange_for_4bit(const Matrix& a, int64_t row, float* out);

/// The most rows that multiply_4bit takes, and the measured crossover: see docs/kernels.md.
inline constexpr int64_t kLargestFusedBatch = 64;

/// Computes a range of columns for one or more arranged rows, with a weight whose rows are `depth`
/// elements in whole blocks. An output's bits depend only on the two rows that are multiplied.
/// `result` is the format that the outputs will be rounded to.
void multiply_4bit(std::span<const RowProduct> rows, const Packed& weight, int64_t depth,
                   Range columns, Format result);

/// Quantises a range of blocks of the one row of `w`, into their places in `bytes` and `absmax`.
void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax);

}  // namespace guardbit::simd
