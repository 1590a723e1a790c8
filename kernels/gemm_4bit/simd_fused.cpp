// The product of f32 rows with a 4-bit weight that is never decoded whole.
#include <algorithm>
#include <array>
#include <bit>

#include "kernels/gemm_4bit/simd.h"
#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_4bit/simd_fused.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/gemm_4bit/decoder-inl.h"
#include "kernels/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

void arrange_for_4bit(const Matrix& a, int64_t row, float* out) {
  for (int64_t first = 0; first < a.columns; first += kPiece) {
    const int64_t count = std::min(kPiece, a.columns - first);
    HWY_ALIGN float stored[kPiece];
    widen(a, row, first, count, stored);
    for (int64_t k = 0; k < count; k += kGroup) {
      HWY_UNROLL(32)
      for (int64_t i = 0; i < kGroup; ++i) {
        const int64_t place = code_place(i);
        out[first + k + i] = stored[k + place % (kGroup / 2) * 2 + place / (kGroup / 2)];
      }
    }
  }
}

// Asks the cache for the codes of `count` elements from `first` on, and for the first one's scale.
HWY_INLINE void prefetch_weight(const Packed& weight, int64_t first, int64_t count) {
  prefetch(weight.bytes, first / 2, count / 2);
  const int64_t block = first >> std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  if (weight.absmax_8bit == nullptr) {
    prefetch(weight.absmax, block, 1);
  } else {
    prefetch(weight.absmax_8bit, block, 1);
  }
}

// An output is kChains chains of sums, to which the vectors of a row go in turn.
template <int kChains>
HWY_INLINE Vector joined(const Vector (&chains)[kChains]) {
  static_assert(kChains <= 2 && kGroupVectors % kChains == 0);
  return kChains == 1 ? chains[0] : hn::Add(chains[0], chains[kChains - 1]);
}

// For a few rows: multiplies the weights as they are decoded.
template <int kRows, int kChains>
void multiply_directly(const RowProduct* rows, const Packed& weight, int64_t depth, Range columns) {
  // Enough independent sums to hide the latency of a multiply-add.
  constexpr int kColumns = (kRows == 1 ? 4 : 2) / kChains;
  const int64_t row_blocks = depth / weight.blocksize;
  const Decoder decoder(weight.type);
  for (int64_t first = columns.begin; first < columns.end; first += kColumns) {
    // A short last tile computes its last column again.
    int64_t column[kColumns];
    const uint8_t* bytes[kColumns];
    Vector sums[kRows][kColumns][kChains];
    HWY_UNROLL(4)
    for (int c = 0; c < kColumns; ++c) {
      column[c] = std::min(first + c, columns.end - 1);
      bytes[c] = weight.bytes + column[c] * depth / 2;
      HWY_UNROLL(8)
      for (int n = 0; n < kRows * kChains; ++n)
        sums[n / kChains][c][n % kChains] = hn::Zero(kFloats);
    }
    for (int64_t block = 0, byte = 0; block < row_blocks; ++block) {
      Vector scales[kColumns];
      HWY_UNROLL(4)
      for (int c = 0; c < kColumns; ++c) {
        scales[c] = hn::Set(kFloats, weight.scale(column[c] * row_blocks + block));
      }
      for (const int64_t end = byte + weight.blocksize / 2; byte < end; byte += kGroup / 2) {
        prefetch(bytes[0], kColumns * (depth / 2 + byte), kColumns * kGroup / 2);
        HWY_UNROLL(4)
        for (int c = 0; c < kColumns; ++c) {
          Vector values[kGroupVectors];
          decoder.decode<Order::kFastest>(bytes[c] + byte, values);
          HWY_UNROLL(8)
          for (int64_t i = 0; i < kGroupVectors; ++i) {
            const Vector w = hn::Mul(values[i], scales[c]);
            HWY_UNROLL(4)
            for (int r = 0; r < kRows; ++r) {
              Vector& sum = sums[r][c][i % kChains];
              sum = hn::MulAdd(load(rows[r].input + 2 * byte + i * kLanes), w, sum);
            }
          }
        }
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int c = 0; c < kColumns; ++c) {
        finish(joined(sums[r][c]), rows[r], column[c]);
      }
    }
  }
}

// A block of decoded weights stays in the L1 cache while all the rows pass over it.
constexpr int64_t kBlockColumns = 3 * kTileColumns;
constexpr int64_t kBlockDepth = 512;
using Block = float[kBlockColumns][kBlockDepth];
template <int kChains>
using BlockSums = Vector[kBlockColumns][kChains];

// Adds the products of a block, which begins at element `first` of the rows, to one chain of their
// sums.
template <int kRows, int kChains>
void add_block(const RowProduct* rows, int64_t first, int64_t depth, const Block& block, int chain,
               BlockSums<kChains>* totals) {
  const float* inputs[kRows];
  for (int r = 0; r < kRows; ++r) inputs[r] = rows[r].input + first + chain * kLanes;
  for (int64_t column = 0; column < kBlockColumns; column += kTileColumns) {
    const float* weights[kTileColumns];
    Vector sums[kRows][kTileColumns];
    HWY_UNROLL(4)
    for (int c = 0; c < kTileColumns; ++c) {
      weights[c] = block[column + c] + chain * kLanes;
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        sums[r][c] = first == 0 ? hn::Zero(kFloats) : totals[r][column + c][chain];
      }
    }
    for (int64_t k = 0; k < depth; k += kGroup) {
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kGroup; i += kChains * kLanes)
        add_products(inputs, weights, k + i, kLanes, sums);
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int c = 0; c < kTileColumns; ++c) totals[r][column + c][chain] = sums[r][c];
    }
  }
}

// For more rows: decodes each weight once for all of them.
template <int kChains>
void multiply_blocks(std::span<const RowProduct> rows, Packed weight, int64_t depth,
                     Range columns) {
  constexpr std::array kByRows = {add_block<1, kChains>, add_block<2, kChains>,
                                  add_block<3, kChains>, add_block<4, kChains>};
  const Decoder decoder(weight.type);
  HWY_ALIGN Block block;
  BlockSums<kChains> totals[kLargestFusedBatch];
  for (int64_t left = columns.begin; left < columns.end; left += kBlockColumns) {
    for (int64_t k = 0; k < depth; k += kBlockDepth) {
      const int64_t count = std::min(kBlockDepth, depth - k);
      for (int64_t c = 0; c < kBlockColumns; ++c) {
        // A short last block computes its last column again.
        const int64_t first = std::min(left + c, columns.end - 1) * depth + k;
        // The next columns' weights, in the order in which they lie.
        prefetch_weight(weight, (left + kBlockColumns) * depth + k * kBlockColumns + c * count,
                        count);
        decode_groups<Order::kFastest>(weight, decoder, weight.bytes + first / 2, first, count,
                                       block[c]);
      }
      for (size_t r = 0; r < rows.size(); r += kTileRows) {
        const auto add = kByRows[std::min<size_t>(kTileRows, rows.size() - r) - 1];
        for (int chain = 0; chain < kChains; ++chain)
          add(&rows[r], k, count, block, chain, totals + r);
      }
    }
    for (size_t r = 0; r < rows.size(); ++r) {
      for (int64_t c = 0; c < std::min(kBlockColumns, columns.end - left); ++c) {
        finish(joined(totals[r][c]), rows[r], left + c);
      }
    }
  }
}

template <int kChains>
void multiply(std::span<const RowProduct> rows, const Packed& weight, int64_t depth,
              Range columns) {
  constexpr std::array kByRows = {multiply_directly<1, kChains>, multiply_directly<2, kChains>,
                                  multiply_directly<3, kChains>, multiply_directly<4, kChains>};
  if (rows.size() > kByRows.size()) return multiply_blocks<kChains>(rows, weight, depth, columns);
  kByRows[rows.size() - 1](rows.data(), weight, depth, columns);
}

// Two chains are more accurate than one, but rounding to 16 bits would hide that.
void multiply_4bit(std::span<const RowProduct> rows, const Packed& weight, int64_t depth,
                   Range columns, Format result) {
  (result == Format::kF32 ? multiply<2> : multiply<1>)(rows, weight, depth, columns);
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(arrange_for_4bit);
HWY_EXPORT(multiply_4bit);

void arrange_for_4bit(const Matrix& a, int64_t row, float* out) {
  GUARDBIT_DISPATCH(arrange_for_4bit)(a, row, out);
}

void multiply_4bit(std::span<const RowProduct> rows, const Packed& weight, int64_t depth,
                   Range columns, Format result) {
  GUARDBIT_DISPATCH(multiply_4bit)(rows, weight, depth, columns, result);
}

}  // namespace guardbit::simd
#endif
