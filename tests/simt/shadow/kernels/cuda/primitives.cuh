// Stands in for kernels/cuda/primitives.cuh, where each function is described.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cuda/types.h"
#include "tests/simt/block.h"
#include "tests/simt/instructions.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's keywords.
#define __global__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
// NOLINTEND(bugprone-reserved-identifier)
#define GUARDBIT_DEVICE inline
#define GUARDBIT_UNROLL
#define GUARDBIT_NO_UNROLL

namespace guardbit::cuda {

template <class T>
inline constexpr simt::Format kFormat =
    std::is_same_v<T, F16> ? simt::Format::kF16 : simt::Format::kBf16;

inline int thread_id() { return simt::thread_index(); }
inline int64_t block_id() { return simt::block_index(); }
inline int64_t block_count() { return simt::grid_blocks(); }
inline void sync_block() { simt::block_barrier(); }

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(simt::shared_bytes());
}

inline uint32_t shared_address(const void* pointer) {
  simt::require_shared(pointer, 1);
  return static_cast<const std::byte*>(pointer) - simt::shared_bytes();
}

template <class T>
T load_shared(uint32_t address) {
  simt::require_shared(simt::shared_bytes() + address, sizeof(T));
  return *reinterpret_cast<const T*>(simt::shared_bytes() + address);
}

template <class T>
T shuffle(T value, int source) {
  const simt::Registers in{std::bit_cast<uint32_t>(value), static_cast<uint32_t>(source)};
  return std::bit_cast<T>(simt::run_in_warp(simt::shuffle, in)[0]);
}

inline int atomic_add(int* target, int value) { return (*target += value) - value; }
inline void atomic_max(int* target, int value) { *target = value > *target ? value : *target; }

inline uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xFF) * (b >> shift & 0xFF);
  return sum;
}

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }
inline float widen(F16 value) { return simt::decode(simt::Format::kF16, value.bits); }

template <class T>
uint32_t pack(float low, float high) {
  return simt::encode(kFormat<T>, low) | uint32_t{simt::encode(kFormat<T>, high)} << 16;
}

inline Vec16 load16(const void* source) {
  simt::require(reinterpret_cast<uintptr_t>(source) % 16 == 0, "a 16-byte load is misaligned");
  return *static_cast<const Vec16*>(source);
}

inline Vec16 load16_once(const void* source) { return load16(source); }

inline void store16(void* target, const Vec16& v) {
  simt::require(reinterpret_cast<uintptr_t>(target) % 16 == 0, "a 16-byte store is misaligned");
  *static_cast<Vec16*>(target) = v;
}

/// Reads both ends, so that AddressSanitizer checks the range.
inline void prefetch(const void* start, uint32_t bytes) {
  if (bytes == 0) return;
  const volatile char* range = static_cast<const char*>(start);
  [[maybe_unused]] const int ends = range[0] + range[bytes - 1];
}

inline void copy16_async(void* target, const void* source, bool valid) {
  simt::require_shared(target, 16);
  const Vec16 value = valid ? load16(source) : Vec16{};
  std::memset(target, 0xFF, 16);  // It holds nothing usable until the copy lands.
  simt::start_async(simt::Async::kCopy, [=] { store16(target, value); });
}

inline void commit_copies() { simt::commit_async(simt::Async::kCopy); }

template <int kPending>
void wait_copies() {
  simt::wait_async(simt::Async::kCopy, kPending);
}

inline Vec16 load_matrices(const void* row) {
  simt::require_shared(row, 16);
  const simt::Registers out = simt::run_in_warp(simt::load_matrices, {shared_address(row)});
  return {{out[0], out[1], out[2], out[3]}};
}

template <class T>
bool has_mma() {
  return simt::machine().capability >= 80 || std::is_same_v<T, F16>;
}

template <class T>
void mma(float (&d)[4], const Vec16& a, uint32_t b0, uint32_t b1) {
  const simt::Registers out =
      simt::run_in_warp(std::is_same_v<T, F16> ? simt::mma_f16 : simt::mma_bf16,
                        {a.word[0], a.word[1], a.word[2], a.word[3], b0, b1, bits_of(d[0]),
                         bits_of(d[1]), bits_of(d[2]), bits_of(d[3])});
  for (int i = 0; i < 4; ++i) d[i] = float_of(out[i]);
}

template <class Args>
void launch(const char* name, void (*kernel)(Args), Grid grid, const Queue& /*queue*/,
            const Args& args) {
  simt::run_grid(name, grid, [&] { kernel(args); });
}

}  // namespace guardbit::cuda
