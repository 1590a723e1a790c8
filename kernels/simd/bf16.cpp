#include "kernels/simd/bf16.h"

#include <array>
#include <cstdlib>
#include <cstring>

#ifdef __x86_64__
#include "kernels/simd/bf16_tile.h"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace guardbit::simd {
namespace bf16 {
namespace {

// A tile's weights stay in the L1 cache, while the inputs pass over them from L2.
constexpr int64_t kTileDepth = 2048;
constexpr int64_t kCachedInputs = 1 << 17;

// Meanwhile it asks the cache for the `ahead` columns of the next tile.
template <int kRows>
GUARDBIT_BF16 [[gnu::flatten]] void multiply_tile(const Bf16Row* rows, const Matrix& weight,
                                                  const Tile& tile, Range ahead) {
  const uint16_t* weights[kTileColumns];
#pragma GCC unroll 6
  for (int c = 0; c < kTileColumns; ++c) {
    weights[c] = static_cast<const uint16_t*>(weight.data) +
                 tile.weight_row(c) * weight.row_stride + tile.first;
  }
  const int64_t row_bytes = 2 * weight.row_stride;
  Sums<kRows> sums(rows, tile);
  int64_t k = 0;
  for (; k + kLanes <= tile.depth; k += kLanes) {
    for (int64_t c = ahead.begin; c < ahead.end; ++c)
      prefetch(weights[0] + k, (kTileColumns + c) * row_bytes);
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
  sums.store(rows, tile, /*adds=*/tile.first > 0);
}

// The rows share out the asking for the next weights, so that memory is busy all the while.
void multiply_rows(std::span<const Bf16Row> rows, const Matrix& weight, const Tile& tile) {
  constexpr std::array kByRows = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                  multiply_tile<4>};
  const int64_t count = std::ssize(rows);
  for (int64_t r = 0, asked = 0; r < count; r += kTileRows) {
    const int64_t height = std::min<int64_t>(kTileRows, count - r);
    const int64_t due = (kTileColumns * (r + height) + count - 1) / count;
    kByRows[height - 1](&rows[r], weight, tile, {asked, due});
    asked = due;
  }
}

// With a panel each lane is an output, so no lanes are added. 24 sums again.
constexpr int kPanelTileRows = 6;
constexpr int kFloatLanes = 16;
constexpr int kPanelVectors = kPanelColumns / kFloatLanes;

template <int kRows>
GUARDBIT_BF16 void multiply_panel_tile(const Matrix& x, const uint32_t* panel, const Matrix& out,
                                       int64_t top, bool adds) {
  const uint16_t* const inputs = static_cast<const uint16_t*>(x.data) + top * x.row_stride;
  __m512 sums[kRows][kPanelVectors];
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kPanelVectors; ++n)
    sums[n / kPanelVectors][n % kPanelVectors] = _mm512_setzero_ps();
  for (int64_t k = 0; k < x.columns; k += 2, panel += kPanelColumns) {
    __m512i weights[kPanelVectors];
#pragma GCC unroll 4
    for (int64_t v = 0; v < kPanelVectors; ++v)
      weights[v] = _mm512_loadu_si512(panel + v * kFloatLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      std::memcpy(&pair, inputs + r * x.row_stride + k, sizeof(pair));
      const __m512i input = _mm512_set1_epi32(pair);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v)
        sums[r][v] = _mm512_dpbf16_ps(sums[r][v], (__m512bh)input, (__m512bh)weights[v]);
    }
  }
  const uint64_t columns = ~uint64_t{0} >> (kPanelColumns - out.columns);
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kPanelVectors; ++n) {
    const int r = n / kPanelVectors;
    const int64_t v = n % kPanelVectors;
    const auto lanes = static_cast<__mmask16>(columns >> (v * kFloatLanes));
    float* const to = static_cast<float*>(out.data) + (top + r) * out.row_stride + v * kFloatLanes;
    _mm512_mask_storeu_ps(to, lanes,
                          adds ? sums[r][v] + _mm512_maskz_loadu_ps(lanes, to) : sums[r][v]);
  }
}

}  // namespace
}  // namespace bf16

void multiply_bf16(std::span<const Bf16Row> rows, const Matrix& weight, Range columns) {
  using namespace bf16;
  const int64_t depth = weight.columns;
  const size_t cached_rows =
      kCachedInputs / std::max(depth, kLanes) / kTileRows * kTileRows + kTileRows;
  for (size_t top = 0; top < rows.size(); top += cached_rows) {
    for (int64_t column = columns.begin; column < columns.end; column += kTileColumns) {
      for (int64_t first = 0; first < depth; first += kTileDepth) {
        multiply_rows(rows.subspan(top, std::min(cached_rows, rows.size() - top)), weight,
                      {column, std::min<int64_t>(kTileColumns, columns.end - column), first,
                       std::min(kTileDepth, depth - first)});
      }
    }
  }
}

void multiply_bf16_panel(const Matrix& x, const uint32_t* panel, const Matrix& out, bool adds) {
  using namespace bf16;
  constexpr std::array kByRows = {multiply_panel_tile<1>, multiply_panel_tile<2>,
                                  multiply_panel_tile<3>, multiply_panel_tile<4>,
                                  multiply_panel_tile<5>, multiply_panel_tile<6>};
  for (int64_t top = 0; top < x.rows; top += kPanelTileRows)
    kByRows[std::min<int64_t>(kPanelTileRows, x.rows - top) - 1](x, panel, out, top, adds);
}

}  // namespace guardbit::simd
// NOLINTEND(portability-simd-intrinsics)

#else

namespace guardbit::simd {

void multiply_bf16(std::span<const Bf16Row>, const Matrix&, Range) { std::abort(); }
void multiply_bf16_panel(const Matrix&, const uint32_t*, const Matrix&, bool) { std::abort(); }

}  // namespace guardbit::simd

#endif
