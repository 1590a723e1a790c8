#include "reference/elementwise.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "reference/evaluator.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

// The largest float32 ulp, relative to the value.
constexpr double kUlp = 2 * kUnitRoundoff;

template <typename Combine>
Array zip(Array a, const Array& b, Combine combine) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  if (a.shape != shape) a = expand(a, shape);
  // Keep b's last axis as it is, so that one value per line is not spread out in memory.
  Shape lines = shape;
  if (b.dim(-1) == 1) lines.back() = 1;
  const std::optional<Array> spread =
      b.shape == lines ? std::nullopt : std::optional(expand(b, lines));
  const Array& right = spread ? *spread : b;

  a.evaluator->work += 8 * a.size();
  const int64_t step = lines.back() == 1 ? 0 : 1;
  for (int64_t i = 0, count = a.lines(); i < count; ++i) {
    const Tracked* other = right.line(i).data();
    for (Tracked& element : a.line(i)) {
      element = combine(element, *other);
      other += step;
    }
  }
  return a;
}

// As zip, for an operation whose result is rounded to float32.
template <typename Combine>
Array rounded_zip(Array a, const Array& b, Combine combine) {
  if (b.evaluator->witness()) {
    return zip(std::move(a), b, [&](Tracked x, Tracked y) {
      return Tracked{kFloat32.round_precision(combine(x, y).value)};
    });
  }
  return zip(std::move(a), b,
             [&](Tracked x, Tracked y) { return inlined::rounded(combine(x, y), kFloat32); });
}

constexpr auto kPlus = [](Tracked a, Tracked b) -> Tracked {
  return {a.value + b.value, a.radius + b.radius, a.variance + b.variance};
};

constexpr auto kMinus = [](Tracked a, Tracked b) {
  return kPlus(a, {-b.value, b.radius, b.variance});
};

constexpr auto kTimes = [](Tracked a, Tracked b) -> Tracked {
  return {a.value * b.value,
          std::abs(a.value) * b.radius + a.radius * (std::abs(b.value) + b.radius),
          a.value * a.value * b.variance + a.variance * (b.value * b.value + b.variance)};
};

// Applies `f`, which is monotonic on each side of its `minimum`, if it has one. `cost(x, y)` is
// the largest absolute error of a float32 implementation that should give y at x.
template <typename Function, typename Cost>
Array apply(Array x, Function f, Cost cost, std::optional<double> minimum = std::nullopt) {
  const std::optional<Witness>& witness = x.evaluator->witness();
  x.evaluator->work += 30 * x.size();
  for (Tracked& element : x.data) {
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
      const bool passes_minimum = minimum && std::abs(*minimum - at) < distance;
      return std::max({below, above, passes_minimum ? y - f(*minimum) : 0.0});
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

double few_ulps(double /*x*/, double y) { return 4 * kUlp * std::abs(y); }

// x times a gate in [0, 1]. A gate built from tanh is good to a few ulp of 1, not of itself.
double gated_cost(double x, double y) { return 24 * kUlp * std::abs(y) + 2 * kUlp * std::abs(x); }

}  // namespace

Array operator+(Array a, const Array& b) { return rounded_zip(std::move(a), b, kPlus); }
Array operator-(Array a, const Array& b) { return rounded_zip(std::move(a), b, kMinus); }
Array operator*(Array a, const Array& b) { return rounded_zip(std::move(a), b, kTimes); }

Array operator/(Array a, const Array& b) {
  Array reciprocal = apply(
      b, [](double x) { return 1 / x; }, [](double, double y) { return 2 * kUlp * std::abs(y); });
  for (int64_t i = 0; i < b.size(); ++i) {
    const bool may_be_zero = b.data[i].radius > 0 && b.data[i].radius >= std::abs(b.data[i].value);
    if (may_be_zero) reciprocal.data[i].radius = kInfinity;
  }
  return std::move(a) * reciprocal;
}

Array constant(const Array& like, double value) {
  Array x(like.evaluator, {1});
  x.data[0] = like.evaluator->arithmetic({value});
  return x;
}

Array add_exactly(Array a, const Array& b) {
  return zip(std::move(a), b, [](Tracked x, Tracked y) { return settle(kPlus(x, y)); });
}

Array masked_fill(Array x, const Array& mask, double value) {
  return zip(std::move(x), mask, [value](Tracked element, Tracked masked) {
    return masked.value != 0 ? Tracked{value} : element;
  });
}

Array exp(Array x) {
  return apply(std::move(x), [](double v) { return std::exp(v); }, exp_cost);
}

Array log(Array x) {
  // Near 1 a fast logarithm has an absolute error, not a relative one.
  return apply(
      std::move(x), [](double v) { return std::log(v); },
      [](double v, double y) { return few_ulps(v, y) + 0x1p-21; });
}

Array rsqrt(Array x) {
  return apply(std::move(x), [](double v) { return 1 / std::sqrt(v); }, few_ulps);
}

Array sigmoid(Array x) {
  return apply(std::move(x), [](double v) { return 1 / (1 + std::exp(-v)); }, exp_cost);
}

Array silu(Array x) {
  return apply(
      std::move(x), [](double v) { return v / (1 + std::exp(-v)); }, gated_cost,
      -1.278464542761074);
}

Array gelu_tanh(Array x) {
  const auto gelu = [](double v) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v / (1 + std::exp(-2 * kScale * (v + 0.044715 * v * v * v)));
  };
  return apply(std::move(x), gelu, gated_cost, -0.752461422071016);
}

}  // namespace guardbit::reference
