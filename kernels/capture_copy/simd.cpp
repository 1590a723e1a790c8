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

template <class T>
void copy_rows(const Matrix& slot, const Matrix& hidden, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::memcpy(element<T>(slot, row), element<T>(hidden, row), slot.columns * sizeof(T));
  }
}

void capture_rows(const Matrix& slot, const Matrix& hidden, const Matrix* residual, Range rows) {
  if (residual == nullptr && slot.format == hidden.format && slot.column_stride == 1 &&
      hidden.column_stride == 1) {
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
  HWY_DYNAMIC_DISPATCH(capture_rows)(slot, hidden, residual, rows);
}

}  // namespace guardbit::simd
#endif
