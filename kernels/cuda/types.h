// Plain types shared by the device code and the host code that launches it.
#pragma once

#include <cstdint>

namespace guardbit::cuda {

enum class DType { kF32, kBf16, kF16 };

/// The 16-bit formats, as bits.
struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};

/// Sixteen bytes, the widest access that one thread can make.
struct alignas(16) Vec16 {
  uint32_t word[4];
};

struct alignas(8) Float2 {
  float x, y;
};

/// Where kernels are launched, and how large that GPU is.
struct Queue {
  void* stream;
  int multiprocessors;
  /// The most shared memory that one block may have.
  int shared_bytes;
  /// Whether to launch the tuned kernels, which no GPU has verified.
  bool is_tuned = false;
};

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

inline constexpr int kWarpSize = 32;

}  // namespace guardbit::cuda
