// The inner loops of the errors and witnesses of products, in the widest vectors that the machine
// at hand has. Each sum takes its terms in one fixed order, whatever that width.
#pragma once

#include <cstdint>
#include <span>

#include "reference/format.h"
#include "reference/product/accumulator.h"

namespace guardbit::reference::simd {

/// A panel holds this many lines, interleaved: term k of line i is at [k * kPanel + i].
inline constexpr int64_t kPanel = 16;
/// Plain lines, which lie one after the other, are taken this many at a time.
inline constexpr int64_t kGroup = 6;

/// Of the finite elements of a line that are not zero.
struct Sizes {
  double smallest = kInfinity;
  double largest = 0;
  double quantum = kInfinity;  ///< The largest power of two that divides them all.
  double fourths = 0;          ///< The sum of their fourth powers.
};

Sizes sizes_of(std::span<const double> values);

struct TermSums {
  double mass;     ///< Σ|ab|
  double squares;  ///< Σ(ab)²
};

/// Its last bits, and those of `fourths`, do follow the width of the vectors.
TermSums sum_terms(std::span<const double> a, std::span<const double> b);

/// |x| and x² of each value, in float32.
void narrow(std::span<const double> values, float* sizes, float* squares);

struct Extent {
  int64_t panel_lines;  ///< The panels are padded to a multiple of kPanel,
  int64_t lines;        ///< and these are a multiple of kGroup.
  int64_t terms;
};

/// Adds the product of line i of panel p and plain line j to sums[(p * lines + j) * kPanel + i].
void add_products(const double* panels, const double* lines, const Extent& extent, double* sums);
/// The same, with each product of two lines summed in float32.
void add_products(const float* panels, const float* lines, const Extent& extent, double* sums);

/// order.dot(line, each line of the panel), bit for bit.
void ordered_dots(const SumOrder& order, std::span<const double> line, const double* panel,
                  std::span<float, kPanel> dots);

}  // namespace guardbit::reference::simd
