// In intrinsics, since Highway offers this instruction only in targets that are tied to a maker.
#include "kernels/simd/bf16.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#ifdef __x86_64__
#include <immintrin.h>

#define GUARDBIT_BF16 [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]]

// NOLINTBEGIN(portability-simd-intrinsics)
namespace guardbit::simd {
namespace {

constexpr int64_t kLanes = 32;
// 24 sums and their operands fill the 32 registers.
constexpr int kTileRows = 4;
constexpr int kTileColumns = 6;
// A tile's weights stay in the L1 cache, while the inputs pass over them from L2.
constexpr int64_t kTileDepth = 2048;
constexpr int64_t kCachedInputs = 1 << 17;

// `columns` outputs from `column` on, over `depth` elements of the rows from `first` on.
struct Tile {
  int64_t column;
  int64_t columns;
  int64_t first;
  int64_t depth;
  bool prefetches = true;

  // A short tile has its last column again.
  int64_t weight_row(int64_t c) const { return column + std::min(c, columns - 1); }
};

GUARDBIT_BF16 inline void prefetch(const void* base, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// The sums of the lanes of four vectors, each in the same order.
GUARDBIT_BF16 inline __m128 sums_of(__m512 a, __m512 b, __m512 c, __m512 d) {
  const __m512 ab = _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xEE);
  const __m512 cd = _mm512_shuffle_ps(c, d, 0x44) + _mm512_shuffle_ps(c, d, 0xEE);
  const __m512 all = _mm512_shuffle_ps(ab, cd, 0x88) + _mm512_shuffle_ps(ab, cd, 0xDD);
  const __m256 half = _mm512_extractf32x8_ps(all, 0) + _mm512_extractf32x8_ps(all, 1);
  return _mm256_extractf128_ps(half, 0) + _mm256_extractf128_ps(half, 1);
}

// A tile's sums, in registers.
template <int kRows>
class Sums {
 public:
  GUARDBIT_BF16 Sums(const Bf16Row* rows, const Tile& tile) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      inputs_[r] = rows[r].input + tile.first;
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) sums_[r][c] = _mm512_setzero_ps();
    }
  }

  // Takes the inputs that the next products are with.
  GUARDBIT_BF16 void load(int64_t k, __mmask32 lanes = ~__mmask32{0}) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) x_[r] = _mm512_maskz_loadu_epi16(lanes, inputs_[r] + k);
  }

  GUARDBIT_BF16 void add(int c, __m512i weights) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r)
      sums_[r][c] = _mm512_dpbf16_ps(sums_[r][c], (__m512bh)x_[r], (__m512bh)weights);
  }

  GUARDBIT_BF16 void store(const Bf16Row* rows, const Tile& tile) const {
    const auto columns = static_cast<__mmask8>((1U << tile.columns) - 1);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const __m512(&s)[kTileColumns] = sums_[r];
      float* const out = rows[r].output + tile.column;
      __m256 totals =
          _mm256_set_m128(sums_of(s[4], s[5], s[4], s[5]), sums_of(s[0], s[1], s[2], s[3]));
      if (tile.first > 0) totals += _mm256_maskz_loadu_ps(columns, out);
      _mm256_mask_storeu_ps(out, columns, totals);
    }
  }

 private:
  const uint16_t* inputs_[kRows];
  __m512i x_[kRows];
  __m512 sums_[kRows][kTileColumns];
};

template <int kRows>
GUARDBIT_BF16 [[gnu::flatten]] void multiply_tile(const Bf16Row* rows, const Matrix& weight,
                                                  const Tile& tile) {
  const uint16_t* weights[kTileColumns];
#pragma GCC unroll 6
  for (int c = 0; c < kTileColumns; ++c) {
    weights[c] = static_cast<const uint16_t*>(weight.data) +
                 tile.weight_row(c) * weight.row_stride + tile.first;
  }
  const int64_t next_tile = 2 * weight.row_stride * kTileColumns;
  Sums<kRows> sums(rows, tile);
  int64_t k = 0;
  for (; k + kLanes <= tile.depth; k += kLanes) {
    if (tile.prefetches) {
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) prefetch(weights[c] + k, next_tile);
    }
    sums.load(k);
#pragma GCC unroll 6
    for (int c = 0; c < kTileColumns; ++c) sums.add(c, _mm512_loadu_si512(weights[c] + k));
  }
  if (k < tile.depth) {
    const __mmask32 lanes = (1U << (tile.depth - k)) - 1;
    sums.load(k, lanes);
#pragma GCC unroll 6
    for (int c = 0; c < kTileColumns; ++c)
      sums.add(c, _mm512_maskz_loadu_epi16(lanes, weights[c] + k));
  }
  sums.store(rows, tile);
}

// Decodes in registers. The tile spans whole rows of the weight.
template <int kRows>
GUARDBIT_BF16 [[gnu::flatten]] void multiply_tile(const Bf16Row* rows, const Packed& weight,
                                                  const Tile& tile) {
  // Each quarter of a vector takes one of the four codes of each 16 bits.
  const __m512i shifts = _mm512_setr_epi64(4, 4, 0, 0, 12, 12, 8, 8) * 0x0001'0001'0001'0001;
  const __m512 codes = _mm512_loadu_ps(code_table(weight.type).data());
  const int64_t row_blocks =
      tile.depth >> std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  const uint8_t* bytes[kTileColumns];
  int64_t first_block[kTileColumns];
#pragma GCC unroll 6
  for (int c = 0; c < kTileColumns; ++c) {
    bytes[c] = weight.bytes + tile.weight_row(c) * tile.depth / 2;
    first_block[c] = tile.weight_row(c) * row_blocks;
  }
  Sums<kRows> sums(rows, tile);
  for (int64_t block = 0, byte = 0; block < row_blocks; ++block) {
    // The next tile's scales and codes are asked for in the order in which they lie.
    const int64_t ahead = first_block[0] + kTileColumns * (row_blocks + block);
    if (weight.absmax_8bit == nullptr) {
      prefetch(weight.absmax, 4 * ahead);
    } else {
      prefetch(weight.absmax_8bit, ahead);
    }
    __m512i tables[kTileColumns];
#pragma GCC unroll 6
    for (int c = 0; c < kTileColumns; ++c) {
      const __m512 values = codes * _mm512_set1_ps(weight.scale(first_block[c] + block));
      // The table is there twice, since a lookup reads a fifth bit.
      tables[c] = (__m512i)_mm512_cvtne2ps_pbh(values, values);
    }
    for (const int64_t end = byte + weight.blocksize / 2; byte < end; byte += kLanes / 2) {
      prefetch(bytes[0], kTileColumns * (tile.depth / 2 + byte));
      prefetch(bytes[0], kTileColumns * (tile.depth / 2 + byte) + 48);
      sums.load(2 * byte);
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) {
        const __m512i packed = _mm512_broadcast_i32x4(_mm_loadu_epi8(bytes[c] + byte));
        sums.add(c, _mm512_permutexvar_epi16(_mm512_srlv_epi16(packed, shifts), tables[c]));
      }
    }
  }
  sums.store(rows, tile);
}

template <class Weight>
void multiply(std::span<const Bf16Row> rows, const Weight& weight, int64_t depth,
              int64_t tile_depth, Range columns) {
  using MultiplyTile = void (*)(const Bf16Row*, const Weight&, const Tile&);
  constexpr std::array<MultiplyTile, kTileRows> kByRows = {multiply_tile<1>, multiply_tile<2>,
                                                           multiply_tile<3>, multiply_tile<4>};
  const size_t cached_rows =
      kCachedInputs / std::max(depth, kLanes) / kTileRows * kTileRows + kTileRows;
  for (size_t top = 0; top < rows.size(); top += cached_rows) {
    const size_t bottom = std::min(top + cached_rows, rows.size());
    for (int64_t column = columns.begin; column < columns.end; column += kTileColumns) {
      for (int64_t first = 0; first < depth; first += tile_depth) {
        Tile tile{column, std::min<int64_t>(kTileColumns, columns.end - column), first,
                  std::min(tile_depth, depth - first)};
        for (size_t r = top; r < bottom; r += kTileRows, tile.prefetches = false)
          kByRows[std::min<size_t>(kTileRows, bottom - r) - 1](&rows[r], weight, tile);
      }
    }
  }
}

}  // namespace

void multiply_bf16(std::span<const Bf16Row> rows, const Matrix& weight, Range columns) {
  multiply(rows, weight, weight.columns, kTileDepth, columns);
}

void multiply_bf16(std::span<const Bf16Row> rows, const Packed& weight, int64_t depth,
                   Range columns) {
  multiply(rows, weight, depth, depth, columns);
}

}  // namespace guardbit::simd
// NOLINTEND(portability-simd-intrinsics)

#else

namespace guardbit::simd {

void multiply_bf16(std::span<const Bf16Row>, const Matrix&, Range) { std::abort(); }
void multiply_bf16(std::span<const Bf16Row>, const Packed&, int64_t, Range) { std::abort(); }

}  // namespace guardbit::simd

#endif
