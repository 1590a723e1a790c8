// Rearranges 16-bit matrices for the dot-product instructions, which take two neighbours along K
// as one 32-bit word.
#pragma once

#include <cstdint>

#include "kernels/simd/matrix.h"

namespace guardbit::simd {

/// A panel holds this many rows of a weight: pair p of row n is at [p * kPanelColumns + n].
inline constexpr int64_t kPanelColumns = 64;
/// Rows are padded with zeros to a multiple of this many elements, as AMX takes them.
inline constexpr int64_t kPaddedDepth = 32;

constexpr int64_t padded_depth(int64_t depth) {
  return (depth + kPaddedDepth - 1) / kPaddedDepth * kPaddedDepth;
}

/// Fills a panel from a matrix of at most kPanelColumns rows, with any strides.
void fill_panel(const Matrix& from, uint32_t* panel);

/// Copies such a matrix into kPanelColumns dense rows that are `stride` pairs apart.
void fill_rows(const Matrix& from, uint32_t* rows, int64_t stride);

}  // namespace guardbit::simd
