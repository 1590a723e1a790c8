#include "reference/elementwise.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "reference/evaluator.h"
#include "reference/execution/stop.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

constexpr double kFormUlps = 3;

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
    stop_if_due();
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

// Adds float32 roundings that may fall anywhere in a binade, and so are shares of the value.
Array with_relative_error(Array x, int roundings, bool even_if_exact) {
  if (x.evaluator->witness()) return x;
  for (Tracked& element : x.data) {
    if (element.radius == 0 && !even_if_exact) continue;
    const double error = kUnitRoundoff * (std::abs(element.value) + element.radius);
    const double typical = kUnitRoundoff * element.value;
    element = inlined::settled({element.value, element.radius + roundings * error,
                                element.variance + typical * typical / 3});
  }
  return x;
}

}  // namespace

Array operator+(Array a, const Array& b) { return rounded_zip(std::move(a), b, kPlus); }
Array operator-(Array a, const Array& b) { return rounded_zip(std::move(a), b, kMinus); }
Array operator*(Array a, const Array& b) { return rounded_zip(std::move(a), b, kTimes); }

Array operator/(Array a, const Array& b) { return std::move(a) * reciprocal(b); }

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

Array square(const Array& x) {
  Array y = x * x;
  // Both factors carry the same error, so the two parts add before they are squared.
  for (Tracked& element : y.data) element.variance *= 2;
  return y;
}

Array negate(Array x) {
  for (Tracked& element : x.data) element.value = -element.value;
  return x;
}

Array abs(Array x) {
  for (Tracked& element : x.data) element.value = std::abs(element.value);
  return x;
}

Array add_in_any_form(Array a, const Array& b, Formula formula) {
  const auto cost = [least = formula.least_operand](const Tracked& x, const Tracked& y) {
    return kFormUlps * 2 * kUnitRoundoff * std::max({std::abs(x.value), std::abs(y.value), least});
  };
  if (const std::optional<Witness>& witness = a.evaluator->witness()) {
    return rounded_zip(std::move(a), b, [&](Tracked x, Tracked y) {
      const double sum = x.value + y.value;
      const double skew = std::isfinite(sum) ? witness->function_skew() * cost(x, y) : 0;
      return Tracked{sum + std::copysign(1.0, sum) * skew};
    });
  }
  return rounded_zip(std::move(a), b, [&](Tracked x, Tracked y) {
    const Tracked sum = kPlus(x, y);
    const bool hides_terms = formula.distributes && (x.value == 0 || y.value == 0);
    if (!hides_terms && inlined::rounded(sum, kFloat32).radius == 0) return sum;
    const double more = cost(x, y);
    return Tracked{sum.value, sum.radius + more, sum.variance + more * more / 3};
  });
}

Array in_any_order(Array product) { return with_relative_error(std::move(product), 2, false); }

Array at_any_scale(Array terms) { return with_relative_error(std::move(terms), 1, true); }

// A running mean divides each term, and so rounds where a sum is exact. A merge subtracts two
// parts' means, and a part may be a single term. That costs ulps of the term itself and not of its
// share of the mean, which the error of the sum covers unless the term stands far out.
Array for_running_mean(Array terms) {
  constexpr double kUsualDeviations = 5;
  terms = at_any_scale(std::move(terms));
  const int64_t count = terms.dim(-1);
  for (int64_t i = 0; i < terms.lines() && count > 1 && !terms.evaluator->witness(); ++i) {
    Tracked& top = *std::ranges::max_element(terms.line(i), {},
                                             [](const Tracked& x) { return std::abs(x.value); });
    double others = 0;
    for (const Tracked& x : terms.line(i)) others += &x == &top ? 0 : x.value * x.value;
    const double excess = std::abs(top.value) - kUsualDeviations * std::sqrt(others / (count - 1));
    if (excess <= 0 || !std::isfinite(excess)) continue;
    const double error = count * kUnitRoundoff * excess;
    top = {top.value, top.radius + 3 * error, top.variance + error * error};
  }
  return terms;
}

}  // namespace guardbit::reference
