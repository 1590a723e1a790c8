// Vectors of 128 bits are enough here, so this is compiled for the baseline alone.
#include "kernels/simd/pairs.h"

#include <hwy/highway.h>

#include <iterator>

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::Full128<uint16_t> kHalves;
constexpr hn::Full128<uint32_t> kPairs;
constexpr hn::Full128<uint64_t> kWide;
constexpr int kSide = 4;
using Square = hn::Vec<decltype(kPairs)>[kSide];

HWY_INLINE void transpose(Square& v) {
  const auto a = hn::BitCast(kWide, hn::InterleaveLower(kPairs, v[0], v[1]));
  const auto b = hn::BitCast(kWide, hn::InterleaveLower(kPairs, v[2], v[3]));
  const auto c = hn::BitCast(kWide, hn::InterleaveUpper(kPairs, v[0], v[1]));
  const auto d = hn::BitCast(kWide, hn::InterleaveUpper(kPairs, v[2], v[3]));
  v[0] = hn::BitCast(kPairs, hn::InterleaveLower(kWide, a, b));
  v[1] = hn::BitCast(kPairs, hn::InterleaveUpper(kWide, a, b));
  v[2] = hn::BitCast(kPairs, hn::InterleaveLower(kWide, c, d));
  v[3] = hn::BitCast(kPairs, hn::InterleaveUpper(kWide, c, d));
}

// Loads four pairs of four rows, with zeros outside the matrix. A vector holds one row if kByRow,
// and otherwise one pair of each.
template <bool kByRow>
HWY_INLINE void load_square(const Matrix& m, int64_t row, int64_t pair, Square& v) {
  const auto at = [&](int64_t i, int64_t k) {
    return static_cast<const uint16_t*>(m.data) + (row + i) * m.row_stride +
           (2 * pair + k) * m.column_stride;
  };
  const bool is_inside = row + kSide <= m.rows && 2 * (pair + kSide) <= m.columns;
  if (is_inside && m.row_stride == 1) {
    const hn::Full64<uint16_t> four;
    HWY_UNROLL(4)
    for (int64_t p = 0; p < kSide; ++p) {
      v[p] = hn::BitCast(
          kPairs,
          hn::InterleaveLower(kHalves, hn::ResizeBitCast(kHalves, hn::LoadU(four, at(0, 2 * p))),
                              hn::ResizeBitCast(kHalves, hn::LoadU(four, at(0, 2 * p + 1)))));
    }
    if (kByRow) transpose(v);
    return;
  }
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kSide; ++i) {
    if (is_inside && m.column_stride == 1) {
      v[i] = hn::BitCast(kPairs, hn::LoadU(kHalves, at(i, 0)));
      continue;
    }
    uint16_t line[2 * kSide] = {};
    for (int64_t k = 0; row + i < m.rows && k < std::ssize(line) && 2 * pair + k < m.columns; ++k)
      line[k] = *at(i, k);
    v[i] = hn::BitCast(kPairs, hn::LoadU(kHalves, line));
  }
  if (!kByRow) transpose(v);
}

template <bool kByRow>
void rearrange(Matrix from, uint32_t* out, int64_t stride) {
  // Each cache line is read whole before the next, which may well evict it.
  const int64_t run = from.column_stride == 1 ? kPaddedDepth / 2 : kSide;
  for (int64_t first = 0; first < padded_depth(from.columns) / 2; first += run) {
    for (int64_t row = 0; row < kPanelColumns; row += kSide) {
      for (int64_t pair = first; pair < first + run; pair += kSide) {
        Square v;
        load_square<kByRow>(from, row, pair, v);
        uint32_t* const to = out + (kByRow ? row * stride + pair : pair * stride + row);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < kSide; ++i) hn::StoreU(v[i], kPairs, to + i * stride);
      }
    }
  }
}

}  // namespace

void fill_panel(const Matrix& from, uint32_t* panel) {
  rearrange<false>(from, panel, kPanelColumns);
}

void fill_rows(const Matrix& from, uint32_t* rows, int64_t stride) {
  rearrange<true>(from, rows, stride);
}

}  // namespace guardbit::simd
HWY_AFTER_NAMESPACE();
