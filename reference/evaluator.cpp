#include "reference/evaluator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/execution/stop.h"
#include "reference/product/operand.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

double largest_finite(std::span<const Tracked> elements) {
  stop_if_due();
  double largest = 0;
  for (const Tracked& x : elements) {
    const double size = std::abs(x.value);
    if (size + x.radius <= largest || !std::isfinite(size)) continue;
    largest = std::max(largest, size + inlined::likely(x));
  }
  return largest;
}

// Applies the optional rounding `name`, with each line's ulp floor at a share of its maximum.
Array optional_rounding(std::string_view name, Array x, const Format& format, double floor_share) {
  Evaluator& evaluator = *x.evaluator;
  evaluator.record(name, x);
  const std::optional<Witness>& witness = evaluator.witness();
  if (format.precision >= kFloat32.precision || (witness && !witness->takes(name))) return x;

  evaluator.work += 8 * x.size();
  for (int64_t i = 0; i < x.lines(); ++i) {
    stop_if_due();
    const double floor = floor_share > 0 ? floor_share * largest_finite(x.line(i)) : 0;
    for (Tracked& element : x.line(i)) {
      if (witness) {
        const double step = format.ulp(std::max(std::abs(element.value), floor));
        element.value = witness->round(element.value, step);
      } else {
        element = inlined::rounded(element, format, floor);
      }
    }
  }
  return x;
}

}  // namespace

Evaluator::Evaluator(Contract contract, std::optional<Witness> witness,
                     std::optional<Indices> sample)
    : contract_(std::move(contract)), witness_(witness), sample_(std::move(sample)) {}

Array Evaluator::input(Shape shape, std::span<const double> values) {
  Array x(this, std::move(shape));
  work += 4 * x.size();
  std::ranges::transform(values, x.data.begin(), [this](double value) {
    return witness_ ? Tracked{value} : as_read(value);
  });
  return x;
}

Array Evaluator::rows(Array x) const { return sample_ ? take(x, *sample_) : std::move(x); }

Tracked Evaluator::arithmetic(Tracked x) const {
  if (witness_) return {kFloat32.round_precision(x.value)};
  return with_rounding(x, kFloat32);
}

void Evaluator::record(std::string_view name, const Array& x) {
  if (witness_ || x.size() == 0) return;
  Intermediate& entry = intermediates_.emplace_back(std::string(name));
  const int64_t width = x.size() / x.dim(0);
  for (int64_t row = 0; row < x.dim(0); ++row) {
    entry.largest.push_back(largest_finite(std::span(x.data).subspan(row * width, width)));
  }
  double smallest = kInfinity;
  for (const Tracked& element : x.data) {
    const double size = std::abs(element.value);
    if (size < smallest && size != 0) smallest = size;
  }
  entry.smallest = smallest;
}

Tracked settle(Tracked x) { return inlined::settled(x); }

Tracked with_rounding(Tracked x, const Format& format, double floor) {
  return inlined::rounded(x, format, floor);
}

Array may_round(std::string_view name, Array x) {
  const Format format = x.evaluator->contract().working;
  return optional_rounding(name, std::move(x), format, 0);
}

Array may_round_to(const Format& format, std::string_view name, Array x) {
  return optional_rounding(name, std::move(x), format, 0);
}

Array could_round(std::string_view name, Array x) {
  if (x.evaluator->contract().allows(name)) return may_round(name, std::move(x));
  x.evaluator->record(name, x);
  return x;
}

Array may_round_unnormalised(std::string_view name, Array x) {
  const Format format = x.evaluator->contract().working;
  return may_round_unnormalised(format, name, std::move(x));
}

Array may_round_unnormalised(const Format& format, std::string_view name, Array x) {
  Evaluator& evaluator = *x.evaluator;
  const std::optional<Witness>& witness = evaluator.witness();
  if (format.precision >= kFloat32.precision || (witness && witness->prefers(name)))
    return may_round_to(format, name, std::move(x));
  evaluator.record(name, x);
  if (witness && !witness->takes(name)) return x;

  evaluator.work += 8 * x.size();
  for (int64_t i = 0; i < x.lines(); ++i) {
    const double top = largest_finite(x.line(i));
    for (Tracked& element : x.line(i)) {
      if (element.value == 0 && element.radius == 0) continue;
      if (witness) {
        const double share = element.value / top;
        element.value = witness->round(share, format.ulp(share)) * top;
        continue;
      }
      // The factor may put the value anywhere in its binade, so the step is taken as a share of it.
      const auto step = [&](double size) {
        return std::max(size * pow2(1 - format.precision), format.ulp(0));
      };
      const double size = std::abs(element.value);
      const double typical = step(size + element.likely());
      element = settle({element.value,
                        element.radius + step(size + element.radius) / 2 + kFloat32.min_normal(),
                        element.variance + typical * typical / 16});
    }
  }
  return x;
}

Array may_round_scaled(std::string_view name, Array x, bool subnormals) {
  Format format = x.evaluator->contract().working;
  if (!subnormals) format.min_exponent = kFloat32.min_exponent;
  return optional_rounding(name, std::move(x), format, 0x1p-10);
}

Array round_to(const Format& format, Array x) {
  const bool tracked = !x.evaluator->witness();
  for (Tracked& element : x.data) {
    // Rounding keeps order, so the ends of the interval give the new ends.
    const double value = format.round(element.value);
    double radius = std::max(format.round(element.value + element.radius) - value,
                             value - format.round(element.value - element.radius));
    if (tracked && format.may_flush && std::abs(value) < format.min_normal()) {
      radius = std::max(radius, std::abs(value));
    }
    element = settle({value, radius, radius * radius});
  }
  return x;
}

}  // namespace guardbit::reference
