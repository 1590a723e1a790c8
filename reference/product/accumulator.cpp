#include "reference/product/accumulator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace guardbit::reference {
namespace {

// (1 + epsilon)^steps - 1
double compound(double epsilon, double steps) { return std::expm1(steps * std::log1p(epsilon)); }

double blocks_in(int64_t terms, int block) { return std::ceil(static_cast<double>(terms) / block); }

double truncate(double x, int exponent) {
  const double step = pow2(std::max(exponent, -1022));
  return std::trunc(x / step) * step;
}

}  // namespace

// One step more than there are additions pays for products that are rounded too.
double scalar_growth(int64_t terms) { return compound(kUnitRoundoff, terms + 1); }

double scalar_variance_factor(int64_t terms) {
  return (terms + 1) * kUnitRoundoff * kUnitRoundoff / 3;
}

double TensorCore::growth(int64_t terms) const {
  const double epsilon = (1 + (block + 1) * pow2(-aligned_bits)) * (1 + pow2(-sum_bits)) - 1;
  // The worst loss is four times the usual, and a partial sum may be only half of the terms' sizes.
  return compound(epsilon, blocks_in(terms, block)) + 8 * product_loss;
}

double TensorCore::variance_factor(int64_t terms) const {
  const double steps = blocks_in(terms, block);
  const double noise = steps * ((block + 1) * pow2(-2 * aligned_bits) + pow2(-2 * sum_bits)) / 3;
  // Truncation loses half a step on average, always toward zero, so on same-sign data the losses
  // add up. The running sum is on average half of the final one.
  const double drift = steps * (block * pow2(-aligned_bits) + pow2(-sum_bits)) / 4 + product_loss;
  return noise + drift * drift;
}

double TensorCore::dot(std::span<const double> a, std::span<const double> b, const Format& operands,
                       double start) const {
  // Products are not normalised, and a subnormal has the exponent of the smallest normal number.
  const auto exponent = [&](double x) { return std::max(exponent_of(x), operands.min_exponent); };
  double sum = start;
  for (size_t first = 0; first < a.size(); first += block) {
    const size_t last = std::min(a.size(), first + block);
    int top = exponent_of(sum);
    for (size_t k = first; k < last; ++k) {
      if (a[k] * b[k] != 0) top = std::max(top, exponent(a[k]) + exponent(b[k]));
    }
    top = std::min(top, 1023);
    sum = truncate(sum, top - aligned_bits);
    for (size_t k = first; k < last; ++k)
      sum += truncate(a[k] * b[k] * (1 - product_loss), top - aligned_bits);
    sum = truncate(sum, exponent_of(sum) - sum_bits);
  }
  return sum;
}

double Accumulator::dot(std::span<const double> a, std::span<const double> b) const {
  const size_t length = run_length(std::ssize(a));
  double total = 0;
  for (size_t first = 0; first < a.size(); first += length) {
    const auto some = a.subspan(first, std::min(length, a.size() - first));
    const auto others = b.subspan(first, some.size());
    const double sum = core ? core->dot(some, others, operands)
                            : std::inner_product(some.begin(), some.end(), others.begin(), 0.0);
    const bool is_whole = length == a.size() && more_roundings == 0;
    total = is_whole ? sum : kFloat32.round_precision(total + kFloat32.round_precision(sum));
  }
  return total;
}

double SumOrder::dot(std::span<const double> a, std::span<const double> b) const {
  constexpr int kMaxLanes = 64;
  const int64_t terms = std::ssize(a);
  float total = 0;
  for (int64_t first = 0; first < terms;) {
    std::array<float, kMaxLanes> partial{};
    const int64_t last = first + std::min(run, terms - first);
    for (int lane = 0; first < last; ++first, lane = lane + 1 == lanes ? 0 : lane + 1) {
      const int64_t k = backwards ? terms - 1 - first : first;
      partial[lane] = static_cast<float>(partial[lane] + a[k] * b[k]);
    }
    total += std::accumulate(partial.begin(), partial.begin() + lanes, 0.0F);
  }
  return total;
}

}  // namespace guardbit::reference
