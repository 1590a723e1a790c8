#include "kernels/capture_copy/simd.h"

#include <algorithm>
#include <cstring>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/capture_copy/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

void capture_piece(const Matrix& slot, const Matrix& hidden, const Matrix* residual, int64_t row,
                   int64_t column, int64_t count) {
  HWY_ALIGN float sum[kPiece];
  widen(hidden, row, column, count, sum);
  if (residual != nullptr) {
    HWY_ALIGN float other[kPiece];
    widen(*residual, row, column, count, other);
    for (int64_t i = 0; i < count; i += kLanes) {
      store(hn::Add(load(sum + i), load(other + i)), sum + i);
    }
    // Two sources of one 16-bit type have a sum of that type; any other mix promotes to f32.
    if (hidden.format == residual->format && hidden.format != Format::kF32 &&
        hidden.format != slot.format) {
      HWY_ALIGN uint16_t bits[kPiece];
      const Matrix rounded{.data = bits, .format = hidden.format, .rows = 1, .columns = count};
      narrow(sum, rounded, 0, 0, count);
      widen(rounded, 0, 0, count, sum);
    }
  }
  narrow(sum, slot, row, column, count);
}

// The usual call, with dense rows and sources of one type, needs no stop in the L1 cache.
template <class From, class To>
void add_rows(const Matrix& slot, const Matrix& hidden, const Matrix& residual, Range rows) {
  constexpr int64_t kAhead = 1024 / sizeof(From);
  const int64_t width = slot.columns;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const From* first = element<From>(hidden, row);
    const From* second = element<From>(residual, row);
    To* to = element<To>(slot, row);
    const auto add = [&](int64_t i, int64_t count) HWY_ATTR {
      const Vector sum = hn::Add(load(first + i, count), load(second + i, count));
      store(std::is_same_v<From, To> ? sum : rounded_to<From>(sum), to + i, count);
    };
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes) {
      prefetch(first, i + kAhead, kLanes);
      prefetch(second, i + kAhead, kLanes);
      add(i, kLanes);
    }
    if (i < width) add(i, width - i);
  }
}

template <class T>
void copy_rows(const Matrix& slot, const Matrix& hidden, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::memcpy(element<T>(slot, row), element<T>(hidden, row), slot.columns * sizeof(T));
  }
}

void capture_rows(const Matrix& slot, const Matrix& hidden, const Matrix* residual, Range rows) {
  const bool dense = slot.column_stride == 1 && hidden.column_stride == 1;
  if (dense && residual != nullptr && residual->column_stride == 1 &&
      residual->format == hidden.format) {
    return with_type(hidden.format, [&]<class From>(From) HWY_ATTR {
      with_type(slot.format,
                [&]<class To>(To) HWY_ATTR { add_rows<From, To>(slot, hidden, *residual, rows); });
    });
  }
  if (dense && residual == nullptr && slot.format == hidden.format) {
    return slot.format == Format::kF32 ? copy_rows<float>(slot, hidden, rows)
                                       : copy_rows<uint16_t>(slot, hidden, rows);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = 0; column < slot.columns; column += kPiece) {
      capture_piece(slot, hidden, residual, row, column, std::min(kPiece, slot.columns - column));
    }
  }
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(capture_rows);

void capture_rows(const Matrix& slot, const Matrix& hidden, const Matrix* residual, Range rows) {
  GUARDBIT_DISPATCH(capture_rows)(slot, hidden, residual, rows);
}

}  // namespace guardbit::simd
#endif
