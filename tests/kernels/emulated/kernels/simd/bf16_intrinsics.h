// Stands in for the real header: the intrinsics that the kernels use, in plain C++, as Intel's
// manual describes them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#define GUARDBIT_BF16

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
using __m128 = float __attribute__((vector_size(16)));
using __m256 = float __attribute__((vector_size(32)));
using __m512 = float __attribute__((vector_size(64)));
using __m128i = int64_t __attribute__((vector_size(16)));
using __m512i = int64_t __attribute__((vector_size(64)));
using __m512bh = uint16_t __attribute__((vector_size(64)));
using __mmask8 = uint8_t;
using __mmask16 = uint16_t;
using __mmask32 = uint32_t;

namespace emulated {

using Words = uint32_t __attribute__((vector_size(64)));

template <class Vector>
inline constexpr int kLanes = sizeof(Vector) / sizeof(Vector{}[0]);

template <class Vector, class Lane>
Vector generate(Lane lane) {
  Vector v{};
  for (int i = 0; i < kLanes<Vector>; ++i) v[i] = lane(i);
  return v;
}

template <class Vector>
Vector load(const void* from) {
  Vector v;
  std::memcpy(&v, from, sizeof(v));
  return v;
}

template <class Vector, class T>
Vector load(uint32_t mask, const T* from) {
  return generate<Vector>([&](int i) { return (mask >> i & 1) != 0 ? from[i] : T{}; });
}

template <class Vector>
void store(float* to, uint32_t mask, Vector v) {
  for (int i = 0; i < kLanes<Vector>; ++i) {
    if ((mask >> i & 1) != 0) to[i] = v[i];
  }
}

inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

inline double widened(uint16_t x) { return flushed(std::bit_cast<float>(uint32_t{x} << 16)); }

inline uint16_t narrowed(float x) {
  const auto bits = std::bit_cast<uint32_t>(flushed(x));
  return std::isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace emulated

inline __m512 _mm512_setzero_ps() { return __m512{}; }
inline __m512 _mm512_set1_ps(float x) {
  return emulated::generate<__m512>([&](int) { return x; });
}
inline __m512i _mm512_set1_epi32(uint32_t x) { return (__m512i)(emulated::Words{} + x); }
inline __m512i _mm512_setr_epi64(auto... lanes) { return __m512i{lanes...}; }
inline __m256 _mm256_set_m128(__m128 high, __m128 low) {
  return emulated::generate<__m256>([&](int i) { return (i < 4 ? low : high)[i % 4]; });
}

inline __m128i _mm_loadu_epi8(const void* from) { return emulated::load<__m128i>(from); }
inline __m512i _mm512_loadu_si512(const void* from) { return emulated::load<__m512i>(from); }
inline __m512 _mm512_loadu_ps(const void* from) { return emulated::load<__m512>(from); }
inline __m512i _mm512_maskz_loadu_epi16(__mmask32 mask, const uint16_t* from) {
  return (__m512i)emulated::load<__m512bh>(mask, from);
}
inline __m256 _mm256_maskz_loadu_ps(__mmask8 mask, const float* from) {
  return emulated::load<__m256>(mask, from);
}
inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float* from) {
  return emulated::load<__m512>(mask, from);
}
inline void _mm256_mask_storeu_ps(float* to, __mmask8 mask, __m256 v) {
  emulated::store(to, mask, v);
}
inline void _mm512_mask_storeu_ps(float* to, __mmask16 mask, __m512 v) {
  emulated::store(to, mask, v);
}

inline __m128 _mm256_extractf128_ps(__m256 v, int half) {
  return emulated::generate<__m128>([&](int i) { return v[4 * half + i]; });
}
inline __m256 _mm512_extractf32x8_ps(__m512 v, int half) {
  return emulated::generate<__m256>([&](int i) { return v[8 * half + i]; });
}
inline __m512 _mm512_shuffle_ps(__m512 a, __m512 b, int picks) {
  return emulated::generate<__m512>(
      [&](int i) { return (i % 4 < 2 ? a : b)[i / 4 * 4 + (picks >> (i % 4 * 2) & 3)]; });
}
inline __m512i _mm512_broadcast_i32x4(__m128i v) {
  return emulated::generate<__m512i>([&](int i) { return v[i % 2]; });
}
inline __m512i _mm512_srlv_epi16(__m512i v, __m512i counts) {
  return (__m512i)((__m512bh)v >> (__m512bh)counts);
}
inline __m512i _mm512_permutexvar_epi16(__m512i places, __m512i table) {
  return (__m512i)emulated::generate<__m512bh>(
      [&](int i) { return ((__m512bh)table)[((__m512bh)places)[i] % 32]; });
}

inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  return emulated::generate<__m512bh>(
      [&](int i) { return emulated::narrowed((i < 16 ? low : high)[i % 16]); });
}

// Two fused multiply-adds, the odd elements first. float64 holds each product exactly.
[[gnu::noinline]] inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  using emulated::flushed, emulated::widened;
  return emulated::generate<__m512>([&](int i) {
    const auto add = [&](float sum, int k) {
      return flushed(static_cast<float>(sum + widened(a[k]) * widened(b[k])));
    };
    return add(add(flushed(sums[i]), 2 * i + 1), 2 * i);
  });
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
