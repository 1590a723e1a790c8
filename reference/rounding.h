// The cost of one rounding, inline, for loops that run over every element.
#pragma once

#include <algorithm>
#include <cmath>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::reference::inlined {

/// As Tracked::likely.
inline double likely(const Tracked& x) { return std::min(x.radius, 3 * std::sqrt(x.variance)); }

/// As `settle` in evaluator.h.
inline Tracked settled(Tracked x) {
  if (!std::isfinite(x.value)) return {x.value};
  if (std::isnan(x.radius)) x.radius = kInfinity;
  if (std::isnan(x.variance)) x.variance = kInfinity;
  return x;
}

/// As `with_rounding` in evaluator.h.
[[gnu::always_inline]] inline Tracked rounded(Tracked x, const Format& format, double floor = 0) {
  x = settled(x);
  const double size = std::abs(x.value);
  if (!std::isfinite(size) || (size == 0 && x.radius == 0)) return x;

  const double flushed = format.may_flush ? kFloat32.min_normal() : 0;
  double step = format.ulp(std::max(size, floor));
  // The error seldom reaches into the next binade.
  if (format.ulp(size + x.radius) > step) step = format.ulp(std::max(size + likely(x), floor));
  const bool unchanged = x.radius == 0 && Format::round_to_multiple(size, step) == size;
  if (unchanged && size >= flushed) return x;

  if (size - x.radius < flushed) x.radius += flushed;
  if (size < flushed) x.variance += size * size;
  x.radius += format.ulp(std::max(size + x.radius, floor)) / 2;
  x.variance += step * step / 12;
  return x;
}

}  // namespace guardbit::reference::inlined
