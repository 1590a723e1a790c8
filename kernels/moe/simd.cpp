#include "kernels/moe/simd.h"

#include <algorithm>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moe/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

// Twelve sums and their operands fill the 16 registers of AVX2.
constexpr int kTileRows = 4;
constexpr int kTileColumns = 3;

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

template <class T, int kRows>
void multiply_rows(const Matrix& x, int64_t share, const int64_t* rows, const Matrix& w,
                   Range columns, const Matrix& out) {
  const float* inputs[kRows];
  for (int r = 0; r < kRows; ++r) inputs[r] = element<float>(x, rows[r] / share);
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
    for (; k + kLanes <= w.columns; k += kLanes) add_products(inputs, weights, k, kLanes, sums);
    if (k < w.columns) add_products(inputs, weights, k, w.columns - k, sums);
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int c = 0; c < kTileColumns; ++c) {
        *element<float>(out, rows[r], column[c]) = hn::ReduceSum(kFloats, sums[r][c]);
      }
    }
  }
}

template <class T>
void multiply_as(const Matrix& x, int64_t share, std::span<const int64_t> rows, const Matrix& w,
                 Range columns, const Matrix& out) {
  constexpr decltype(&multiply_rows<T, 1>) kByRows[kTileRows] = {
      multiply_rows<T, 1>, multiply_rows<T, 2>, multiply_rows<T, 3>, multiply_rows<T, 4>};
  for (size_t i = 0; i < rows.size(); i += kTileRows) {
    kByRows[std::min<size_t>(kTileRows, rows.size() - i) - 1](x, share, &rows[i], w, columns, out);
  }
}

void multiply_expert(const Matrix& x, int64_t share, std::span<const int64_t> rows, const Matrix& w,
                     Range columns, const Matrix& out) {
  switch (w.format) {
    case Format::kF32:
      return multiply_as<float>(x, share, rows, w, columns, out);
    case Format::kBf16:
      return multiply_as<hwy::bfloat16_t>(x, share, rows, w, columns, out);
    case Format::kF16:
      return multiply_as<hwy::float16_t>(x, share, rows, w, columns, out);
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
HWY_EXPORT(swiglu);

void multiply_expert(const Matrix& x, int64_t share, std::span<const int64_t> rows, const Matrix& w,
                     Range columns, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(multiply_expert)(x, share, rows, w, columns, out);
}

void swiglu(float* gate, const float* up, int64_t count) {
  HWY_DYNAMIC_DISPATCH(swiglu)(gate, up, count);
}

}  // namespace guardbit::simd
#endif
