// The parts of a tile of dot products. Highway includes this once for each target.
//
// Every output is one chain of multiply-adds in each lane, in the order of K, and then the sum of
// its lanes. So its bits depend on its two rows alone, whatever tile or thread computes it.
#if defined(GUARDBIT_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GUARDBIT_SIMD_TILE_INL_H
#undef GUARDBIT_SIMD_TILE_INL_H
#else
#define GUARDBIT_SIMD_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {

// Twelve sums and their operands fill the 16 registers of AVX2.
inline constexpr int kTileRows = 4;
inline constexpr int kTileColumns = 3;

/// Adds the products of `count` elements, at most kLanes, from k on.
template <class T, int kRows>
HWY_INLINE void add_products(const float* const (&x)[kRows], const T* const (&w)[kTileColumns],
                             int64_t k, int64_t count, Vector (&sums)[kRows][kTileColumns]) {
  Vector weights[kTileColumns];
  HWY_UNROLL(4)
  for (int c = 0; c < kTileColumns; ++c) weights[c] = load(w[c] + k, count);
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    const Vector input = load(x[r] + k, count);
    HWY_UNROLL(4)
    for (int c = 0; c < kTileColumns; ++c) sums[r][c] = hn::MulAdd(input, weights[c], sums[r][c]);
  }
}

/// Stores the output whose lanes have been summed so far in `sums`.
HWY_INLINE void finish(Vector sums, const RowProduct& row, int64_t column) {
  row.output[column] = hn::ReduceSum(kFloats, sums) * row.scale;
}

}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
