// What adding up numbers costs. A kernel may mix tensor cores with float32 additions.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "reference/evaluator.h"

namespace guardbit::reference {

class Accumulation {
 public:
  Accumulation(int64_t terms, const std::optional<TensorCore>& core)
      : growth_(scalar_growth(terms) + (core ? core->growth(terms) : 0)),
        variance_(scalar_variance_factor(terms) + (core ? core->variance_factor(terms) : 0)),
        underflow_(2 * terms * kFloat32.min_normal()),
        exact_bits_(core ? std::min(core->aligned_bits, core->sum_bits) : kFloat32.precision) {}

  /// `total` holds the error that the terms bring. `mass` is Σ|term|, `squares` is Σ term², and
  /// every term is a multiple of `quantum`.
  Tracked add_to(Tracked total, double mass, double squares, double quantum) const {
    const bool representable =
        quantum >= kFloat32.min_normal() && mass <= quantum * pow2(exact_bits_);
    if (mass == 0 || representable) return {total.value};
    // No partial sum, in any order, passes the sum of the positive or of the negative terms.
    const double largest_partial = (mass + std::abs(total.value) + total.radius) / 2;
    total.radius += growth_ * largest_partial + underflow_;
    total.variance += variance_ * (squares + total.value * total.value) + underflow_ * underflow_;
    return std::isfinite(total.value + total.radius + total.variance) ? total : settle(total);
  }

 private:
  double growth_;
  double variance_;
  double underflow_;
  int exact_bits_;
};

}  // namespace guardbit::reference
