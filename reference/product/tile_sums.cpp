#include "reference/product/tile_sums.h"

#include <algorithm>
#include <cmath>

#include "reference/execution/parallel.h"
#include "reference/product/values.h"

namespace guardbit::reference {
namespace {

// Whether the squares of the elements, and a strip's sums of their products, are normal in float32.
bool fits_float32(const simd::Sizes& a, const simd::Sizes& b) {
  return std::min({a.smallest, b.smallest, a.smallest * b.smallest}) >= 0x1p-62 &&
         std::max({a.largest, b.largest, a.largest * b.largest}) <= 0x1p59;
}

// f(value), plus `errors` if there are any.
template <typename Function>
Plane<double> plane_of(const Strip& strip, Function f, const Plane<double>& errors = {}) {
  Plane<double> plane(strip.value.size());
  std::ranges::transform(strip.value, plane.begin(), f);
  for (size_t i = 0; i < errors.size(); ++i) plane[i] += errors[i];
  return plane;
}

constexpr auto kSize = [](double x) { return std::abs(x); };
constexpr auto kSquare = [](double x) { return x * x; };

}  // namespace

void TileSums::add_values(const Strip& a, const Strip& b) {
  value.resize(extent.panel_lines * extent.lines);
  reference::add_values(a.value.data(), b.value.data(), extent, value.data());
}

void TileSums::add_errors(const Strip& a, const Strip& b, bool may_narrow) {
  const auto add = [&](Plane<double>& sums, const auto& of_a, const auto& of_b) {
    sums.resize(round_up(extent.panel_lines, simd::kPanel) * extent.lines);
    simd::add_products(of_a.data(), of_b.data(), extent, sums.data());
  };
  if (may_narrow && fits_float32(a.sizes, b.sizes)) {
    narrowed = true;
    add(mass, a.size, b.size);
    add(squares, a.square, b.square);
  } else {
    add(mass, plane_of(a, kSize), plane_of(b, kSize));
    add(squares, plane_of(a, kSquare), plane_of(b, kSquare));
  }
  if (!a.radius.empty()) {
    add(radius, a.radius, plane_of(b, kSize, b.radius));
    add(variance, a.variance, plane_of(b, kSquare, b.variance));
  }
  if (!b.radius.empty()) {
    add(radius, plane_of(a, kSize), b.radius);
    add(variance, plane_of(a, kSquare), b.variance);
  }
}

void TileSums::clear_errors() {
  for (Plane<double>* plane : {&mass, &squares, &radius, &variance}) plane->clear();
  narrowed = false;
}

}  // namespace guardbit::reference
