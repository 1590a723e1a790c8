#include "reference/functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <unsupported/Eigen/SpecialFunctions>
#include <utility>

#include "reference/evaluator.h"
#include "reference/execution/stop.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

using std::numbers::pi;

// The largest float32 ulp, relative to the value.
constexpr double kUlp = 2 * kUnitRoundoff;

// Each of these gives the places nearest to x where a function turns.
constexpr auto kMonotonic = [](double /*x*/) { return std::array<double, 0>{}; };

auto turning_at(double place) {
  return [place](double /*x*/) { return std::array{place}; };
}

auto turning_every_pi(double from) {
  return [from](double x) {
    const double below = from + pi * std::floor((x - from) / pi);
    return std::array{below, below + pi};
  };
}

// Applies `f`, which is monotonic between its `turns`. `cost(x, y)` is the largest absolute error
// of a float32 implementation that should give y at x.
template <typename Function, typename Cost, typename Turns = decltype(kMonotonic)>
Array apply(Array x, Function f, Cost cost, Turns turns = kMonotonic) {
  const std::optional<Witness>& witness = x.evaluator->witness();
  x.evaluator->work += 30 * x.size();
  for (size_t i = 0; Tracked& element : x.data) {
    if (i++ % 4096 == 0) stop_if_due();
    const double at = element.value;
    const double y = f(at);
    if (!std::isfinite(at) || !std::isfinite(y)) {
      element = {y};
      continue;
    }
    if (witness) {
      element = {kFloat32.round_precision(y + witness->function_skew() * cost(at, y))};
      continue;
    }
    // How far f moves when its argument moves by up to `distance`.
    const auto reach = [&](double distance) {
      if (distance == 0) return 0.0;
      const double below = std::abs(f(at - distance) - y);
      const double above = std::abs(f(at + distance) - y);
      if (std::isnan(below + above)) return kInfinity;
      double furthest = std::max(below, above);
      for (const double turn : turns(at)) {
        if (std::abs(turn - at) < distance) furthest = std::max(furthest, std::abs(y - f(turn)));
      }
      return furthest;
    };
    // A secant, not the tangent, scales the variance: errors may be too large for f to be linear.
    const double likely = inlined::likely(element);
    const double slope = likely > 0 ? reach(likely) / likely : 0;
    const double moved = reach(element.radius);
    const double typical = cost(at, y);
    element = inlined::rounded({y, moved + cost(std::abs(at) + element.radius, std::abs(y) + moved),
                                slope * slope * element.variance + typical * typical / 3},
                               kFloat32);
  }
  return x;
}

// Vectorised CPU code is good to 20 ulp. GPUs scale the argument first, which adds about 2|x|.
double exp_cost(double x, double y) { return (20 + 2 * std::abs(x)) * kUlp * std::abs(y); }

// A power may be taken as exp(exponent · log(base)).
double pow_cost(double /*x*/, double y) {
  return y == 0 ? 0 : (8 + 2 * std::abs(std::log(std::abs(y)))) * kUlp * std::abs(y);
}

double few_ulps(double /*x*/, double y) { return 4 * kUlp * std::abs(y); }

// A tanh built from exp, or an erf from a polynomial, is good to a few ulp of 1, not of itself.
double ulps_of_one(double x, double y) { return few_ulps(x, y) + 4 * kUlp; }

// `cost`, and where the contract allows `tanh.approx`, its 2^-11 of reach(x, y).
template <typename Cost, typename Reach>
auto with_approximate_tanh(const Array& argument, Cost cost, Reach reach) {
  const double share = argument.evaluator->contract().allows(kApproximateTanh) ? 0x1p-11 : 0;
  return [=](double x, double y) { return cost(x, y) + (share > 0 ? share * reach(x, y) : 0); };
}

// A gate is (1 + tanh) / 2.
double half_of_argument(double x, double /*y*/) { return std::abs(x) / 2; }

// A fast sine has an absolute error, and rounds its argument as it divides it by 2π.
double sine_cost(double x, double /*y*/) { return (4 + std::abs(x)) * kUlp; }

// x times a gate in [0, 1]. A gate built from tanh is good to a few ulp of 1, not of itself.
double gated_cost(double x, double y) { return 24 * kUlp * std::abs(y) + 2 * kUlp * std::abs(x); }

// The gate is (1 + erf) / 2, and so has half of erf's error.
double gelu_cost(double x, double y) {
  return 24 * kUlp * std::abs(y) + ulps_of_one(x, 1) / 2 * std::abs(x);
}

// Libraries promise less for these than for the common functions.
double special_cost(double /*x*/, double y) { return 16 * kUlp * std::abs(y); }

// These are sums of terms that cancel near their zeros. Left of 0 they come from a reflection,
// which rounds πx, and they have a pole at each whole number.
template <typename Function, typename Turns>
Array apply_gamma(const Array& x, Function f, Turns turns) {
  const auto cost = [&](double v, double y) { return special_cost(v, std::abs(y) + 1); };
  Array y = apply(x, f, cost, turns);
  for (int64_t i = 0; i < x.size() && !x.evaluator->witness(); ++i) {
    const double at = x.data[i].value;
    if (at - x.data[i].radius > 0 || !std::isfinite(y.data[i].value)) continue;
    const double shift = x.data[i].radius + 4 * kUlp * std::abs(at);
    const double value = y.data[i].value;
    const double more = std::abs(at - std::round(at)) <= shift
                            ? kInfinity
                            : std::abs(f(at - shift) - value) + std::abs(f(at + shift) - value) +
                                  special_cost(at, std::abs(f(1 - at)));
    y.data[i].radius += more;
    y.data[i].variance += more * more / 3;
  }
  return y;
}

}  // namespace

Array reciprocal(const Array& x) {
  Array y = apply(
      x, [](double v) { return 1 / v; }, [](double, double v) { return 2 * kUlp * std::abs(v); });
  for (int64_t i = 0; i < x.size(); ++i) {
    const bool may_be_zero = x.data[i].radius > 0 && x.data[i].radius >= std::abs(x.data[i].value);
    if (may_be_zero) y.data[i].radius = kInfinity;
  }
  return y;
}

Array sqrt(const Array& x) {
  // The error of a sum of squares can reach below 0, though the sum cannot.
  Array y = apply(x, [](double v) { return std::sqrt(std::max(v, 0.0)); }, few_ulps);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x.data[i].value + x.data[i].radius < 0) y.data[i] = {NAN};
  }
  return y;
}

Array rsqrt(Array x) {
  return apply(std::move(x), [](double v) { return 1 / std::sqrt(v); }, few_ulps);
}

Array pow(Array x, double exponent) {
  return apply(
      std::move(x), [exponent](double v) { return std::pow(v, exponent); }, pow_cost,
      turning_at(0));
}

Array pow(double base, Array x) {
  return apply(std::move(x), [base](double v) { return std::pow(base, v); }, pow_cost);
}

Array exp(Array x) {
  return apply(std::move(x), [](double v) { return std::exp(v); }, exp_cost);
}

Array expm1(Array x) {
  return apply(std::move(x), [](double v) { return std::expm1(v); }, exp_cost);
}

Array log(Array x) {
  // Near 1 a fast logarithm has an absolute error, not a relative one.
  return apply(
      std::move(x), [](double v) { return std::log(v); },
      [](double v, double y) { return few_ulps(v, y) + 0x1p-21; });
}

Array log1p(Array x) {
  return apply(std::move(x), [](double v) { return std::log1p(v); }, few_ulps);
}

Array sin(Array x) {
  return apply(
      std::move(x), [](double v) { return std::sin(v); }, sine_cost, turning_every_pi(pi / 2));
}

Array cos(Array x) {
  return apply(std::move(x), [](double v) { return std::cos(v); }, sine_cost, turning_every_pi(0));
}

Array tanh(Array x) {
  const auto cost =
      with_approximate_tanh(x, ulps_of_one, [](double, double y) { return std::abs(y); });
  return apply(std::move(x), [](double v) { return std::tanh(v); }, cost);
}

Array erf(Array x) {
  return apply(std::move(x), [](double v) { return std::erf(v); }, ulps_of_one);
}

Array erfc(Array x) {
  // It holds a factor exp(-x²).
  return apply(
      std::move(x), [](double v) { return std::erfc(v); },
      [](double v, double y) { return exp_cost(v * v, y); });
}

Array erfinv(Array x) {
  const auto inverse = [](double v) {
    // Near 0, forming 1 - v would lose v's digits.
    if (std::abs(v) < 1e-4) return (v + pi / 12 * v * v * v) / (2 * std::numbers::inv_sqrtpi);
    return std::copysign(Eigen::numext::ndtri((1 - std::abs(v)) / 2) / std::numbers::sqrt2, v);
  };
  // Newton's method stops where erf, good to a few ulps, gives the argument back.
  const auto cost = [](double v, double y) {
    return special_cost(v, y) + few_ulps(y, v) * std::exp(y * y);
  };
  return apply(std::move(x), inverse, cost);
}

Array atan(Array x) {
  return apply(std::move(x), [](double v) { return std::atan(v); }, few_ulps);
}

Array lgamma(const Array& x) {
  return apply_gamma(x, [](double v) { return std::lgamma(v); }, turning_at(1.4616321449683623));
}

Array polygamma(int64_t n, const Array& x) {
  const auto f = [order = static_cast<double>(n)](double v) {
    // The series would take a step for each whole number up to 0.
    if (order > 0 && v < -1e4) throw std::out_of_range("polygamma is not covered below -10000");
    // At 0, PyTorch gives the limit from the right.
    if (v == 0) return std::fmod(order, 2) == 0 ? std::copysign(kInfinity, -v) : kInfinity;
    return Eigen::numext::polygamma(order, v);
  };
  return apply_gamma(x, f, kMonotonic);
}

Array i0e(Array x) {
  return apply(
      std::move(x), [](double v) { return Eigen::numext::bessel_i0e(v); }, special_cost,
      turning_at(0));
}

Array i1e(Array x) {
  return apply(
      std::move(x), [](double v) { return Eigen::numext::bessel_i1e(v); }, special_cost,
      [](double v) { return std::array{std::copysign(1.5451272, v)}; });
}

Array sigmoid(Array x) {
  const auto cost = with_approximate_tanh(x, exp_cost, [](double, double) { return 0.5; });
  return apply(std::move(x), [](double v) { return 1 / (1 + std::exp(-v)); }, cost);
}

Array silu(Array x) {
  const auto cost = with_approximate_tanh(x, gated_cost, half_of_argument);
  return apply(
      std::move(x), [](double v) { return v / (1 + std::exp(-v)); }, cost,
      turning_at(-1.278464542761074));
}

Array gelu(Array x) {
  return apply(
      std::move(x), [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; }, gelu_cost,
      turning_at(-0.751791524693564));
}

Array gelu_tanh(Array x) {
  const auto gelu = [](double v) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v / (1 + std::exp(-2 * kScale * (v + 0.044715 * v * v * v)));
  };
  const auto cost = with_approximate_tanh(x, gated_cost, half_of_argument);
  return apply(std::move(x), gelu, cost, turning_at(-0.752461422071016));
}

}  // namespace guardbit::reference
