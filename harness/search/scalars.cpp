#include "harness/search/scalars.h"

#include <algorithm>
#include <cmath>

namespace guardbit::harness {
namespace {

// bfloat16 holds it, and so it means the same to a kernel that takes it in any type.
Json as_value(const Scalar& scalar, double x) {
  const bool is_integer = scalar.example.is_number_integer();
  x = is_integer ? std::round(x) : reference::kBFloat16.round(x);
  if (scalar.range) x = std::clamp(x, (*scalar.range)[0], (*scalar.range)[1]);
  return is_integer ? Json(static_cast<int64_t>(x)) : Json(x);
}

// Evenly by orders of magnitude, if the range is positive.
double within(const std::array<double, 2>& range, double share) {
  const auto [low, high] = range;
  return low > 0 ? low * std::pow(high / low, share) : low + (high - low) * share;
}

}  // namespace

std::vector<Json> swept_values(const Scalar& scalar) {
  if (scalar.example.is_boolean()) return {scalar.example != true};
  const double x = scalar.example;
  std::vector<double> numbers{3.1 * x, x / 7.3, 100 * x};
  // It may be a share, such as a momentum, and so stays below 1.
  if (x >= 0 && x < 1) numbers = {x > 0.2 && x < 0.55 ? 0.81 : 0.37, x / 100, std::sqrt(x / 3)};
  if (scalar.range) numbers = {(*scalar.range)[1], (*scalar.range)[0], within(*scalar.range, 0.43)};
  std::vector<Json> values;
  for (const double number : numbers) {
    if (const Json value = as_value(scalar, number); value != scalar.example)
      values.push_back(value);
  }
  return values;
}

Json drawn_value(const Scalar& scalar, const std::vector<double>& constants, Choices& choices) {
  if (scalar.example.is_boolean()) return choices.chance(0.5);
  const double x = scalar.example;
  const double kind = choices.uniform();
  if (kind < 0.15 && !constants.empty()) {
    const double near = std::abs(choices.one_of(constants)) * (1 + choices.between(-1, 1) / 64.0);
    if (near < 0x1p16) return as_value(scalar, std::copysign(near, x));
  }
  if (scalar.range) return as_value(scalar, within(*scalar.range, 1.1 * choices.uniform() - 0.05));
  if (kind > 0.95) return as_value(scalar, 0);
  if (scalar.example.is_number_integer())
    return as_value(scalar,
                    std::copysign(choices.spread(1, 16 * std::llround(std::abs(x) + 1)), x));
  const std::array<double, 2> range = x == 0 || kind > 0.6
                                          ? std::array{1e-9, 1e2}
                                          : std::array{std::abs(x) / 1e3, std::abs(x) * 1e3};
  return as_value(scalar, std::copysign(within(range, choices.uniform()), x));
}

}  // namespace guardbit::harness
