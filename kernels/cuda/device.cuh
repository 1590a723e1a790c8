// Helpers that the kernels share, built on primitives.cuh alone.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/primitives.cuh"
#include "kernels/cuda/types.h"

namespace guardbit::cuda {

template <class I>
__host__ GUARDBIT_DEVICE constexpr I ceil_div(I a, std::type_identity_t<I> b) {
  return (a + b - 1) / b;
}

template <class I>
__host__ GUARDBIT_DEVICE constexpr I smaller(I a, std::type_identity_t<I> b) {
  return a < b ? a : b;
}

GUARDBIT_DEVICE int lane_id() { return static_cast<unsigned>(thread_id()) % kWarpSize; }
GUARDBIT_DEVICE int warp_id() { return static_cast<unsigned>(thread_id()) / kWarpSize; }
GUARDBIT_DEVICE bool is_finite(float value) { return fabsf(value) < INFINITY; }

/// Calls `visit` with a value of the type that `dtype` names.
template <class Visit>
void with_type(DType dtype, Visit visit) {
  if (dtype == DType::kF32) return visit(float{});
  if (dtype == DType::kBf16) return visit(Bf16{});
  visit(F16{});
}

GUARDBIT_DEVICE float widen(float value) { return value; }
GUARDBIT_DEVICE float widen(Bf16 value) { return float_of(uint32_t{value.bits} << 16); }

/// The two 16-bit values of a word, low half first.
template <class T>
GUARDBIT_DEVICE Float2 unpack(uint32_t word) {
  return {widen(T{static_cast<uint16_t>(word)}), widen(T{static_cast<uint16_t>(word >> 16)})};
}

/// Rounds to nearest even.
template <class T>
GUARDBIT_DEVICE T narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<uint16_t>(pack<T>(value, value))};
  }
}

/// Rounds eight values to T and stores them at a 16-byte boundary.
template <class T>
GUARDBIT_DEVICE void store8(T* target, const float (&v)[8]) {
  if constexpr (std::is_same_v<T, float>) {
    store16(target, {{bits_of(v[0]), bits_of(v[1]), bits_of(v[2]), bits_of(v[3])}});
    store16(target + 4, {{bits_of(v[4]), bits_of(v[5]), bits_of(v[6]), bits_of(v[7])}});
  } else {
    store16(target,
            {{pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])}});
  }
}

/// Loads elements `first` to `first + 7` of a row that starts at a 16-byte boundary; `first` is a
/// multiple of 8, and elements from `size` on read as `padding`.
GUARDBIT_DEVICE void load8(const float* row, int64_t first, int64_t size, float padding,
                           float (&v)[8]) {
  if (first + 8 <= size) {
    const Vec16 halves[2] = {load16(row + first), load16(row + first + 4)};
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) v[i] = float_of(halves[i / 4].word[i % 4]);
  } else {
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) v[i] = first + i < size ? row[first + i] : padding;
  }
}

struct Sum {
  GUARDBIT_DEVICE float operator()(float a, float b) const { return a + b; }
};

/// The larger value, passing over NaN.
struct Max {
  GUARDBIT_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// The shared memory that reduce_block uses.
inline constexpr int kReduceBytes = kWarpSize * sizeof(float);

/// Combines one value from each thread of the block, in a fixed order, and gives it to all of them.
template <int kThreads, class Combine>
GUARDBIT_DEVICE float reduce_block(float value, Combine combine) {
  GUARDBIT_UNROLL
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    value = combine(value, shuffle(value, lane_id() ^ step));
  }
  float* of_warp = shared_memory<float>();
  if (lane_id() == 0) of_warp[warp_id()] = value;
  sync_block();
  value = of_warp[0];
  GUARDBIT_UNROLL
  for (int warp = 1; warp < kThreads / kWarpSize; ++warp) value = combine(value, of_warp[warp]);
  sync_block();
  return value;
}

/// mma<T> on every GPU: where the instruction is missing, the same product by shuffles and FMA.
template <class T>
GUARDBIT_DEVICE void multiply_fragments(float (&d)[4], const Vec16& a, uint32_t b0, uint32_t b1) {
  if (has_mma<T>()) return mma<T>(d, a, b0, b1);
  const int row_lane = lane_id() / 4 * 4;
  const int column_lane = lane_id() % 4 * 8;
  GUARDBIT_NO_UNROLL
  for (int pair = 0; pair < 8; ++pair) {
    const bool low = pair < 4;
    GUARDBIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t row = low ? a.word[i / 2] : a.word[2 + i / 2];
      const Float2 x = unpack<T>(shuffle(row, row_lane + pair % 4));
      const Float2 y = unpack<T>(shuffle(low ? b0 : b1, column_lane + i % 2 * 4 + pair % 4));
      d[i] = fmaf(x.y, y.y, fmaf(x.x, y.x, d[i]));
    }
  }
}

}  // namespace guardbit::cuda
