// A tile of dot products of bf16 rows, in AVX512-BF16.
//
// Every output is one chain of multiply-adds in each lane, in the order of K, and then the sum of
// its lanes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/simd/bf16.h"
#include "kernels/simd/bf16_intrinsics.h"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace guardbit::simd::bf16 {

inline constexpr int64_t kLanes = 32;
// 24 sums and their operands fill the 32 registers.
inline constexpr int kTileRows = 4;
inline constexpr int kTileColumns = 6;

/// `columns` outputs from `column` on, over `depth` elements of the rows from `first` on.
struct Tile {
  int64_t column;
  int64_t columns;
  int64_t first;
  int64_t depth;

  /// A short tile has its last column again.
  int64_t weight_row(int64_t c) const { return column + std::min(c, columns - 1); }
};

GUARDBIT_BF16 inline void prefetch(const void* base, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

/// The sums of the lanes of four vectors, each in the same order.
GUARDBIT_BF16 inline __m128 sums_of(__m512 a, __m512 b, __m512 c, __m512 d) {
  const __m512 ab = _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xEE);
  const __m512 cd = _mm512_shuffle_ps(c, d, 0x44) + _mm512_shuffle_ps(c, d, 0xEE);
  const __m512 all = _mm512_shuffle_ps(ab, cd, 0x88) + _mm512_shuffle_ps(ab, cd, 0xDD);
  const __m256 half = _mm512_extractf32x8_ps(all, 0) + _mm512_extractf32x8_ps(all, 1);
  return _mm256_extractf128_ps(half, 0) + _mm256_extractf128_ps(half, 1);
}

/// One row's sums, before their lanes are added.
struct RowSums {
  __m512 columns[kTileColumns];
};

/// A tile's sums, in registers.
template <int kRows>
class Sums {
 public:
  /// They start at zero, unless there are `earlier` ones.
  GUARDBIT_BF16 Sums(const Bf16Row* rows, const Tile& tile, const RowSums* earlier = nullptr) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      inputs_[r] = rows[r].input + tile.first;
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c)
        sums_[r][c] = earlier == nullptr ? _mm512_setzero_ps() : earlier[r].columns[c];
    }
  }

  /// Takes the inputs that the next products are with.
  GUARDBIT_BF16 void load(int64_t k, __mmask32 lanes = ~__mmask32{0}) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) x_[r] = _mm512_maskz_loadu_epi16(lanes, inputs_[r] + k);
  }

  GUARDBIT_BF16 void add(int c, __m512i weights) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r)
      sums_[r][c] = _mm512_dpbf16_ps(sums_[r][c], (__m512bh)x_[r], (__m512bh)weights);
  }

  GUARDBIT_BF16 void keep(RowSums* kept) const {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) kept[r].columns[c] = sums_[r][c];
    }
  }

  GUARDBIT_BF16 void store(const Bf16Row* rows, const Tile& tile, bool adds) const {
    const auto columns = static_cast<__mmask8>((1U << tile.columns) - 1);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const __m512(&s)[kTileColumns] = sums_[r];
      float* const out = rows[r].output + tile.column;
      __m256 totals =
          _mm256_set_m128(sums_of(s[4], s[5], s[4], s[5]), sums_of(s[0], s[1], s[2], s[3]));
      if (adds) totals += _mm256_maskz_loadu_ps(columns, out);
      _mm256_mask_storeu_ps(out, columns, totals);
    }
  }

 private:
  const uint16_t* inputs_[kRows];
  __m512i x_[kRows];
  __m512 sums_[kRows][kTileColumns];
};

}  // namespace guardbit::simd::bf16
// NOLINTEND(portability-simd-intrinsics)
