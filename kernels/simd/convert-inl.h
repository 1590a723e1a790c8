// Moves f32, bf16 and f16 in and out of f32 vectors. Highway includes this once for each target.
#if defined(GUARDBIT_SIMD_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GUARDBIT_SIMD_CONVERT_INL_H
#undef GUARDBIT_SIMD_CONVERT_INL_H
#else
#define GUARDBIT_SIMD_CONVERT_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/simd/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

/// Whether this target is sure to convert f16 in hardware.
inline constexpr bool kConvertsF16 = (HWY_TARGET & (HWY_AVX2 | HWY_AVX3)) != 0 ||
                                     (HWY_ARCH_ARM_A64 && (HWY_TARGET & HWY_ALL_NEON) != 0);

/// How many elements `widen` and `narrow` take at most: few enough to stay in the L1 cache.
inline constexpr int64_t kPiece = 512;

/// Calls `body` with a value of the type that holds this format.
template <class Body>
HWY_INLINE void with_type(Format format, const Body& body) {
  switch (format) {
    case Format::kF32:
      return body(float());
    case Format::kBf16:
      return body(hwy::bfloat16_t());
    case Format::kF16:
      return body(hwy::float16_t());
  }
}

/// Widens a vector of a 16-bit type.
template <class T>
HWY_INLINE Vector promote(hn::Vec<hn::Rebind<T, Floats>> narrow) {
  const Vector values = hn::PromoteTo(kFloats, narrow);
  if constexpr (std::is_same_v<T, hwy::float16_t> && !kConvertsF16) {
    // Highway's software conversion reads inf and NaN as numbers from 65536 up.
    const auto special = hn::Ge(hn::Abs(values), hn::Set(kFloats, 65536));
    return hn::Or(values, hn::IfThenElseZero(special, hn::Inf(kFloats)));
  }
  return values;
}

/// The nearest values of type T, ties to even.
template <class T>
HWY_INLINE Vector rounded_to(Vector values) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    return promote<T>(hn::DemoteTo(hn::Rebind<T, Floats>(), values));
  }
}

/// Loads `count` elements, at most kLanes, as f32; the other lanes are 0.
template <class T>
HWY_INLINE Vector load(const T* from, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    return count >= kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
  } else {
    const hn::Rebind<uint16_t, Floats> words;
    const auto* raw = reinterpret_cast<const uint16_t*>(from);
    const auto bits = count >= kLanes ? hn::LoadU(words, raw) : hn::LoadN(words, raw, count);
    return promote<T>(hn::BitCast(hn::Rebind<T, Floats>(), bits));
  }
}

/// Stores the first `count` lanes, or all if there are fewer, rounded to nearest even.
template <class T>
HWY_INLINE void store(Vector values, T* to, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    count >= kLanes ? hn::StoreU(values, kFloats, to) : hn::StoreN(values, kFloats, to, count);
  } else {
    const hn::Rebind<uint16_t, Floats> words;
    auto* raw = reinterpret_cast<uint16_t*>(to);
    const auto bits = hn::BitCast(words, hn::DemoteTo(hn::Rebind<T, Floats>(), values));
    count >= kLanes ? hn::StoreU(bits, words, raw) : hn::StoreN(bits, words, raw, count);
  }
}

/// Asks the cache for `count` elements from `base[offset]` on, which need not exist. The CPU's own
/// prefetcher starts afresh on every page.
template <class T>
HWY_INLINE void prefetch(const T* base, int64_t offset, int64_t count) {
  constexpr size_t kCacheLine = 64;
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  for (size_t byte = 0; byte < count * sizeof(T); byte += kCacheLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
    hwy::Prefetch(reinterpret_cast<const char*>(address + byte));
  }
}

/// The address of an element, as the type that the matrix holds.
template <class T>
HWY_INLINE T* element(const Matrix& matrix, int64_t row, int64_t column = 0) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + column * matrix.column_stride;
}

template <class T>
HWY_INLINE void widen_dense(const T* from, int64_t count, float* out) {
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + kLanes <= count; i += kLanes) store(load(from + i), out + i);
  if (i < count) store(load(from + i, count - i), out + i);
}

template <class T>
HWY_INLINE void narrow_dense(const float* in, int64_t count, T* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(in + i), to + i);
  if (i < count) store(load(in + i), to + i, count - i);
}

template <class T>
void widen_as(const Matrix& matrix, int64_t row, int64_t column, int64_t count, float* out) {
  const T* from = element<T>(matrix, row, column);
  if (matrix.column_stride != 1) {
    T gathered[kPiece];  // Setting it up takes time, for the 16-bit types.
    for (int64_t i = 0; i < count; ++i) gathered[i] = from[i * matrix.column_stride];
    return widen_dense(gathered, count, out);
  }
  widen_dense(from, count, out);
}

template <class T>
void narrow_as(const float* in, const Matrix& matrix, int64_t row, int64_t column, int64_t count) {
  T* destination = element<T>(matrix, row, column);
  if (matrix.column_stride == 1) return narrow_dense(in, count, destination);
  T dense[kPiece];
  narrow_dense(in, count, dense);
  for (int64_t i = 0; i < count; ++i) destination[i * matrix.column_stride] = dense[i];
}

/// Reads `count` elements of a row into f32, and pads them with zeros to whole vectors.
inline void widen(const Matrix& matrix, int64_t row, int64_t column, int64_t count, float* out) {
  with_type(matrix.format,
            [&]<class T>(T) HWY_ATTR { widen_as<T>(matrix, row, column, count, out); });
}

/// Rounds `count` elements into a row. `in` must be readable in whole vectors.
inline void narrow(const float* in, const Matrix& matrix, int64_t row, int64_t column,
                   int64_t count) {
  with_type(matrix.format,
            [&]<class T>(T) HWY_ATTR { narrow_as<T>(in, matrix, row, column, count); });
}

}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
