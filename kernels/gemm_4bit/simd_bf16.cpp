// The product of bf16 rows with a 4-bit weight, in AVX512-BF16.
#include <array>
#include <bit>
#include <cstdlib>

#include "kernels/simd/bf16.h"

#ifdef __x86_64__
#include "kernels/simd/bf16_tile.h"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace guardbit::simd {
namespace bf16 {
namespace {

// The weights of a block's 16 codes. They are there twice, since a lookup reads a fifth bit.
GUARDBIT_BF16 inline __m512i table_of(__m512 codes, float scale) {
  const __m512 values = codes * _mm512_set1_ps(scale);
  return (__m512i)_mm512_cvtne2ps_pbh(values, values);
}

// Each quarter of the result takes one of the four codes of each 16 bits.
GUARDBIT_BF16 inline __m512i decode(const uint8_t* bytes, __m512i table) {
  const __m512i shifts = _mm512_setr_epi64(4, 4, 0, 0, 12, 12, 8, 8) * 0x0001'0001'0001'0001;
  const __m512i packed = _mm512_broadcast_i32x4(_mm_loadu_epi8(bytes));
  return _mm512_permutexvar_epi16(_mm512_srlv_epi16(packed, shifts), table);
}

GUARDBIT_BF16 inline void prefetch_scale(const Packed& weight, int64_t block) {
  if (weight.absmax_8bit == nullptr) {
    prefetch(weight.absmax, 4 * block);
  } else {
    prefetch(weight.absmax_8bit, block);
  }
}

// For a few rows: decodes in registers. The tile spans whole rows of the weight.
template <int kRows>
GUARDBIT_BF16 [[gnu::flatten]] void multiply_directly(const Bf16Row* rows, const Packed& weight,
                                                      const Tile& tile) {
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
    prefetch_scale(weight, first_block[0] + kTileColumns * (row_blocks + block));
    __m512i tables[kTileColumns];
#pragma GCC unroll 6
    for (int c = 0; c < kTileColumns; ++c)
      tables[c] = table_of(codes, weight.scale(first_block[c] + block));
    for (const int64_t end = byte + weight.blocksize / 2; byte < end; byte += kLanes / 2) {
      prefetch(bytes[0], kTileColumns * (tile.depth / 2 + byte));
      prefetch(bytes[0], kTileColumns * (tile.depth / 2 + byte) + 48);
      sums.load(2 * byte);
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) sums.add(c, decode(bytes[c] + byte, tables[c]));
    }
  }
  sums.store(rows, tile, /*adds=*/false);
}

// A tile's decoded weights stay in the L1 cache while all the rows pass over them.
constexpr int64_t kDecodedDepth = 1024;
struct Decoded {
  __m512i vectors[kDecodedDepth / kLanes][kTileColumns];
};

GUARDBIT_BF16 [[gnu::flatten]] void decode_tile(Packed weight, int64_t depth, const Tile& tile,
                                                Decoded& out) {
  const __m512 codes = _mm512_loadu_ps(code_table(weight.type).data());
  const int shift = std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  const int64_t run = std::min(weight.blocksize, kDecodedDepth) / kLanes;
  const int64_t count = tile.depth / kLanes;
  for (int c = 0; c < kTileColumns; ++c) {
    const int64_t first = tile.weight_row(c) * depth + tile.first;
    const uint8_t* const bytes = weight.bytes + first / 2;
    prefetch_scale(weight, (first + kTileColumns * depth) >> shift);
    for (int64_t i = 0, block = first >> shift; i < count; ++block) {
      const __m512i table = table_of(codes, weight.scale(block));
      for (const int64_t end = i + run; i < end; ++i)
        out.vectors[i][c] = decode(bytes + i * (kLanes / 2), table);
    }
  }
}

// Goes on with the sums in `kept`. Meanwhile it asks the cache for `step` bytes at a time from
// `ahead` on.
template <int kRows>
GUARDBIT_BF16 [[gnu::flatten]] void multiply_decoded(const Bf16Row* rows, const Decoded& weights,
                                                     const Tile& tile, bool is_last, RowSums* kept,
                                                     const uint8_t* bytes, int64_t ahead,
                                                     int64_t step) {
  Sums<kRows> sums(rows, tile, tile.first == 0 ? nullptr : kept);
  for (int64_t i = 0, count = tile.depth / kLanes; i < count; ++i) {
    prefetch(bytes, ahead + i * step);
    sums.load(i * kLanes);
#pragma GCC unroll 6
    for (int c = 0; c < kTileColumns; ++c) sums.add(c, weights.vectors[i][c]);
  }
  is_last ? sums.store(rows, tile, /*adds=*/false) : sums.keep(kept);
}

// For more rows: decodes each weight once for all of them. The bits are the same.
GUARDBIT_BF16 void multiply_in_pieces(std::span<const Bf16Row> rows, const Packed& weight,
                                      const Tile& whole) {
  constexpr std::array kByRows = {multiply_decoded<1>, multiply_decoded<2>, multiply_decoded<3>,
                                  multiply_decoded<4>};
  const int64_t count = std::ssize(rows);
  const int64_t passes = (count + kTileRows - 1) / kTileRows;
  // Between them, the passes ask for the next tile's codes in the order in which they lie.
  const int64_t step = (kTileColumns * kLanes / 2 + passes - 1) / passes;
  Decoded decoded;                   // NOLINT(*-member-init): it is written before it is read,
  RowSums kept[kLargestFusedBatch];  // and so are these.
  for (int64_t first = 0; first < whole.depth; first += kDecodedDepth) {
    const Tile tile{whole.column, whole.columns, first,
                    std::min(kDecodedDepth, whole.depth - first)};
    decode_tile(weight, whole.depth, tile, decoded);
    int64_t ahead = ((tile.column + kTileColumns) * whole.depth + kTileColumns * first) / 2;
    for (int64_t r = 0; r < count; r += kTileRows, ahead += step * tile.depth / kLanes) {
      kByRows[std::min<int64_t>(kTileRows, count - r) - 1](&rows[r], decoded, tile,
                                                           first + tile.depth == whole.depth,
                                                           kept + r, weight.bytes, ahead, step);
    }
  }
}

}  // namespace
}  // namespace bf16

void multiply_bf16(std::span<const Bf16Row> rows, const Packed& weight, int64_t depth,
                   Range columns) {
  using namespace bf16;
  constexpr std::array kByRows = {multiply_directly<1>, multiply_directly<2>, multiply_directly<3>,
                                  multiply_directly<4>};
  for (int64_t column = columns.begin; column < columns.end; column += kTileColumns) {
    const Tile tile{column, std::min<int64_t>(kTileColumns, columns.end - column), 0, depth};
    if (rows.size() > kByRows.size()) {
      multiply_in_pieces(rows, weight, tile);
    } else {
      kByRows[rows.size() - 1](rows.data(), weight, tile);
    }
  }
}

}  // namespace guardbit::simd
// NOLINTEND(portability-simd-intrinsics)

#else

void guardbit::simd::multiply_bf16(std::span<const Bf16Row>, const Packed&, int64_t, Range) {
  std::abort();
}

#endif
