#include "kernels/moe/simd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/moe/scaling.h"
#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moe/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/simd/convert-inl.h"
#include "kernels/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

template <class T, int kRows>
void multiply_rows(const RowProduct* rows, const Matrix& w, Range columns) {
  const float* inputs[kRows];
  for (int r = 0; r < kRows; ++r) inputs[r] = rows[r].input;
  for (int64_t first = columns.begin; first < columns.end; first += kTileColumns) {
    // A short last tile computes its last column again.
    int64_t column[kTileColumns];
    const T* weights[kTileColumns];
    Vector sums[kRows][kTileColumns];
    HWY_UNROLL(4)
    for (int c = 0; c < kTileColumns; ++c) {
      column[c] = std::min(first + c, columns.end - 1);
      weights[c] = element<T>(w, column[c]);
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) sums[r][c] = hn::Zero(kFloats);
    }
    int64_t k = 0;
    for (; k + kLanes <= w.columns; k += kLanes) {
      // The next tile's weights, at the pace at which this one's are used.
      prefetch(weights[0], kTileColumns * (w.row_stride + k), kTileColumns * kLanes);
      add_products(inputs, weights, k, kLanes, sums);
    }
    if (k < w.columns) add_products(inputs, weights, k, w.columns - k, sums);
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int c = 0; c < kTileColumns; ++c) {
        finish(sums[r][c], rows[r], column[c]);
      }
    }
  }
}

template <class T>
void multiply_as(std::span<const RowProduct> rows, const Matrix& w, Range columns) {
  constexpr std::array kByRows = {multiply_rows<T, 1>, multiply_rows<T, 2>, multiply_rows<T, 3>,
                                  multiply_rows<T, 4>};
  // Few enough weight rows to stay in cache while the expert's tokens pass over them.
  constexpr int64_t kPanel = 8 * kTileColumns;
  for (int64_t first = columns.begin; first < columns.end; first += kPanel) {
    const Range panel{first, std::min(first + kPanel, columns.end)};
    for (size_t i = 0; i < rows.size(); i += kTileRows) {
      kByRows[std::min<size_t>(kTileRows, rows.size() - i) - 1](&rows[i], w, panel);
    }
  }
}

void multiply_expert(std::span<const RowProduct> rows, const Matrix& w, Range columns) {
  with_type(w.format, [&]<class T>(T) HWY_ATTR { multiply_as<T>(rows, w, columns); });
}

float row_scale(const float* row, int64_t count) {
  Vector magnitudes = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector x = load(row + i, count - i);
    magnitudes = hn::Max(magnitudes, hn::IfThenElseZero(hn::IsFinite(x), hn::Abs(x)));
  }
  const float largest = hn::ReduceMax(kFloats, magnitudes);
  if (largest == 0 || (largest >= kSmallestUnscaled && largest <= kLargestUnscaled)) return 1;
  return std::ldexp(1.0F, std::max(std::ilogb(largest) - kScaledExponent, -kLargestShift));
}

void stage_row(const float* row, int64_t count, float scale, Format format, float* out) {
  const Vector inverse = hn::Set(kFloats, 1 / scale);
  with_type(format, [&]<class T>(T) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) {
      store(rounded_to<T>(hn::Mul(load(row + i, count - i), inverse)), out + i, count - i);
    }
  });
}

void add_slots(const float* results, std::span<const float> weights, const Matrix& out,
               int64_t row) {
  for (int64_t first = 0; first < out.columns; first += kPiece) {
    const int64_t count = std::min(kPiece, out.columns - first);
    HWY_ALIGN float sums[kPiece];
    for (size_t slot = 0; slot < weights.size(); ++slot) {
      const float* result = results + slot * out.columns + first;
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vector term = hn::Mul(load(result + i, count - i), hn::Set(kFloats, weights[slot]));
        store(slot == 0 ? term : hn::Add(load(sums + i), term), sums + i);
      }
    }
    narrow(sums, out, row, first, count);
  }
}

void swiglu(float* gate, const float* up, int64_t count) {
  const Vector one = hn::Set(kFloats, 1);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector g = load(gate + i, count - i);
    // Either half of the sigmoid can be written with exp(-|g|), which cannot overflow.
    const Vector e = hn::Exp(kFloats, hn::Neg(hn::Abs(g)));
    const Vector silu = hn::Div(hn::Mul(g, hn::IfNegativeThenElse(g, e, one)), hn::Add(one, e));
    store(hn::Mul(silu, load(up + i, count - i)), gate + i, count - i);
  }
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(multiply_expert);
HWY_EXPORT(row_scale);
HWY_EXPORT(stage_row);
HWY_EXPORT(add_slots);
HWY_EXPORT(swiglu);

void multiply_expert(std::span<const RowProduct> rows, const Matrix& w, Range columns) {
  GUARDBIT_DISPATCH(multiply_expert)(rows, w, columns);
}

float row_scale(const float* row, int64_t count) {
  return GUARDBIT_DISPATCH(row_scale)(row, count);
}

void stage_row(const float* row, int64_t count, float scale, Format format, float* out) {
  GUARDBIT_DISPATCH(stage_row)(row, count, scale, format, out);
}

void add_slots(const float* results, std::span<const float> weights, const Matrix& out,
               int64_t row) {
  GUARDBIT_DISPATCH(add_slots)(results, weights, out, row);
}

void swiglu(float* gate, const float* up, int64_t count) {
  GUARDBIT_DISPATCH(swiglu)(gate, up, count);
}

}  // namespace guardbit::simd
#endif
