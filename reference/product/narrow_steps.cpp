#include "reference/product/narrow_steps.h"

#include <algorithm>
#include <cmath>

#include "reference/evaluator.h"

namespace guardbit::reference {
namespace {

constexpr int64_t kMostPartialSums = 32;

}  // namespace

NarrowSteps::NarrowSteps(const Contract& contract, int64_t terms, bool of_products)
    : format_(contract.narrow_accumulator.value_or(contract.working)), terms_(terms) {
  if (format_.precision >= kFloat32.precision) return;
  if (contract.allows(kPartialSums)) parts_ = std::min(terms, kMostPartialSums);
  if (contract.narrow_accumulator) parts_ = terms;
  // A lone term is the sum, whose rounding to the working format is the caller's.
  rounds_terms_ = (contract.narrow_accumulator || (of_products && contract.allows(kProducts))) &&
                  (terms > 1 || format_ != contract.working);
}

Tracked NarrowSteps::charge(Tracked total, double mass, double squares, double quantum) const {
  const bool representable = quantum >= format_.ulp(0) && mass <= quantum * pow2(format_.precision);
  if (mass == 0 || representable) return total;
  // A rounding moves x by at most u·|x|, and its mean square over a binade is under (u·x)²/4.
  const double u = pow2(-format_.precision);
  const double sums = parts_ > 1 ? parts_ : 0;
  const double passes = (rounds_terms_ ? 1 : 0) + (parts_ > 1 ? 1 : 0);  // Over all the terms.
  const double roundings = (rounds_terms_ ? terms_ : 0) + 2 * sums;
  const double subnormal = format_.ulp(0) / 2;

  total.radius += std::expm1(passes * std::log1p(u)) * mass + roundings * subnormal;
  const double largest_partial = (mass + std::abs(total.value)) / 2 + total.radius;
  total.radius += std::expm1(sums * std::log1p(u)) * largest_partial;
  const double square = total.value * total.value;
  total.variance += u * u / 4 * (passes * squares + sums * (squares + square) / 2) +
                    roundings * subnormal * subnormal / 3;
  return settle(total);
}

double NarrowSteps::dot(std::span<const double> a, std::span<const double> b,
                        const Witness& witness) const {
  const auto narrow = [&](double x) { return witness.round(x, format_.ulp(x)); };
  const int64_t parts = witness.parts(parts_);
  double total = 0;
  for (int64_t part = 0; part < parts; ++part) {
    double sum = 0;
    for (int64_t k = terms_ * part / parts; k < terms_ * (part + 1) / parts; ++k) {
      sum = kFloat32.round_precision(sum + (rounds_terms_ ? narrow(a[k] * b[k]) : a[k] * b[k]));
    }
    total = parts == 1 ? sum : narrow(total + narrow(sum));
  }
  return total;
}

}  // namespace guardbit::reference
