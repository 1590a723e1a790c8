// The sums over k from which the elements of one tile of a·bᵀ follow.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/product/strip.h"

namespace guardbit::reference {

inline constexpr int64_t kStripTerms = 256;

/// A float32 sum of a strip's positive products falls short of the true one by less than this
/// factor: it rounds each factor, each product and each addition.
inline constexpr double kShortfall = 1 + (kStripTerms + 4) * kUnitRoundoff;

struct TileSums {
  simd::Extent extent = {};
  Plane<double> value;     ///< Σ ab, a column at a time. The other planes lie in panels.
  Plane<double> mass;      ///< Σ |ab|
  Plane<double> squares;   ///< Σ (ab)²
  Plane<double> radius;    ///< What the operands' radii add to the mass. Empty if they have none.
  Plane<double> variance;  ///< What their variances add to the squares.
  bool narrowed = false;   ///< Whether float32 had a part in the mass.

  void add_values(const Strip& a, const Strip& b);
  /// Adds to all the other planes. If `may_narrow`, both strips have been narrowed.
  void add_errors(const Strip& a, const Strip& b, bool may_narrow);
  void clear_errors();

  double value_at(int64_t i, int64_t j) const { return value[j * extent.panel_lines + i]; }
  int64_t place(int64_t i, int64_t j) const {
    return (i / simd::kPanel * extent.lines + j) * simd::kPanel + i % simd::kPanel;
  }
};

}  // namespace guardbit::reference
