// Σ|ab| and Σ(ab)² cost as much as the product itself, and hardly matter once it is rounded to 16
// bits. They lie between bounds that cost nothing.
#pragma once

#include <cmath>
#include <cstdint>

#include "reference/array.h"
#include "reference/format.h"
#include "reference/product/simd.h"
#include "reference/rounding.h"

namespace guardbit::reference {

/// Where a lower bound stands in for an element's error, its standard deviation, last rounding
/// included, is too small by less than this share of the true one.
inline constexpr double kMostUnderstatement = 0.11;

/// The norm of a line that `most_sums` takes.
inline double fourth_norm(const simd::Sizes& line) { return std::sqrt(std::sqrt(line.fourths)); }

inline simd::TermSums least_sums(double value) { return {std::abs(value), 0}; }

/// By the Cauchy-Schwarz inequality, twice. The margin covers the rounding of the real sums.
inline simd::TermSums most_sums(double norm_of_a, double norm_of_b, double root_of_terms) {
  const double root = 1.001 * norm_of_a * norm_of_b;
  return {root_of_terms * root, root * root};
}

/// Whether an element with the least error can stand for any up to the one with the most. Both must
/// be exact, or neither. And the most variance must be a quarter of the last rounding's, in the
/// same binade: 1 - 1 / √(1 + 1/4) is below kMostUnderstatement.
inline bool stands_for(const Tracked& least, const Tracked& most, const Format& format) {
  if (least.radius == 0) return most.radius == 0;
  const double size = std::abs(least.value);
  const double ulp = format.ulp(size);
  // Three such standard deviations are less than half an ulp.
  return most.variance <= ulp * ulp / 48 &&
         (format.ulp(size + ulp / 2) == ulp || format.ulp(size + inlined::likely(most)) == ulp);
}

/// Whether no kernel may give 0 for it. One such element keeps an output from being vacuous.
inline bool is_far_from_zero(const Tracked& most, const Format& format) {
  return std::isfinite(most.value) && std::abs(most.value) - most.radius >= format.min_normal();
}

}  // namespace guardbit::reference
