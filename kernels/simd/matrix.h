// How the vectorised CPU loops, which know nothing of LibTorch, see a tensor.
#pragma once

#include <cstdint>

namespace guardbit::simd {

enum class Format { kF32, kBf16, kF16 };

constexpr int64_t size_of(Format format) { return format == Format::kF32 ? 4 : 2; }

/// A view of someone else's memory. Strides count elements.
struct Matrix {
  void* data = nullptr;
  Format format = Format::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// The indices from `begin` up to, and not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

/// A dense f32 row to multiply by a weight, and the dense f32 row that takes the products.
struct RowProduct {
  const float* input = nullptr;
  float* output = nullptr;
  /// What each finished sum is multiplied by.
  float scale = 1;
};

}  // namespace guardbit::simd
