// A piece of an operand, unpacked for the inner loops of a product.
#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <vector>

#include "reference/evaluator.h"
#include "reference/product/operand.h"
#include "reference/product/simd.h"

namespace guardbit::reference {

struct Range {
  int64_t first;
  int64_t count;
};

/// Part `index` of `total` things that are taken `step` at a time.
constexpr Range part_of(int64_t total, int64_t step, int64_t index) {
  return {index * step, std::min(step, total - index * step)};
}

/// Widens `sizes` to cover `more`.
void include(simd::Sizes& sizes, const simd::Sizes& more);

/// One number for each element of a strip.
template <typename T>
using Plane = hwy::AlignedVector<T>;

/// Some terms of some lines, padded with lines of zeros. For a witness it holds only `value`.
struct Strip {
  enum class Layout { kPlain, kPanels };

  explicit Strip(Layout layout) : layout(layout) {}

  void load(const Evaluator& evaluator, const Operand& x, Range lines, Range terms);
  /// Fills `size` and `square`.
  void narrow();

  Layout layout;
  int64_t padded_lines = 0;
  Plane<double> value;
  Plane<float> size;     ///< |value|
  Plane<float> square;   ///< value²
  Plane<double> radius;  ///< Empty if every element is exact, and so is `variance`.
  Plane<double> variance;
  std::vector<simd::Sizes> line_sizes;  ///< The quantum is 0 where an element is inexact.
  simd::Sizes sizes;
};

}  // namespace guardbit::reference
