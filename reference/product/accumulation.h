// What adding up numbers costs. A kernel may mix tensor cores with float32 additions.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "reference/evaluator.h"

namespace guardbit::reference {

class Accumulation {
 public:
  explicit Accumulation(int64_t terms, const Accumulator& accumulator = {})
      : underflow_(2 * terms * kFloat32.min_normal()) {
    const int64_t run = accumulator.run_length(terms);
    const int64_t additions = accumulator.is_integer && run > 0 ? (terms + run - 1) / run : terms;
    growth_ = scalar_growth(additions + accumulator.more_roundings);
    variance_ = scalar_variance_factor(additions + accumulator.more_roundings);
    if (accumulator.is_integer && accumulator.more_roundings == 0) exact_bits_ = 31;
    if (const std::optional<TensorCore>& core = accumulator.core) {
      // The runs' largest partial sums need not have one sign, so together they may reach the mass.
      const int share = run < terms ? 2 : 1;
      growth_ += share * core->growth(run);
      variance_ += share * core->variance_factor(run);
      exact_bits_ = std::min(core->aligned_bits, core->sum_bits);
    }
  }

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
  int exact_bits_ = kFloat32.precision;
};

}  // namespace guardbit::reference
