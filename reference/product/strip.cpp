#include "reference/product/strip.h"

#include <algorithm>
#include <cmath>

#include "reference/execution/parallel.h"

namespace guardbit::reference {
namespace {

using simd::kPanel;

// Hardware reads float32 as tf32 by dropping bits, unless software rounds first.
Tracked cut_to_tf32(Tracked x, const std::optional<Witness>& witness) {
  const double step = kTensorFloat32.ulp(std::abs(x.value) + x.radius);
  if (witness && witness->uses_tensor_core()) return {std::trunc(x.value / step) * step};
  if (witness) return {witness->round(x.value, step)};
  if (x.radius == 0 && kTensorFloat32.round_precision(x.value) == x.value) return x;
  return settle({x.value, x.radius + step, x.variance + step * step / 3});
}

// Some terms of one line, as a product sees them.
struct Line {
  std::span<double> value;
  std::span<double> radius;  // Valid if the line is not exact, as is `variance`.
  std::span<double> variance;
  simd::Sizes sizes = {};
  bool exact = true;

  void read(const Evaluator& evaluator, const Operand& x, int64_t line, int64_t first) {
    const std::optional<Witness>& witness = evaluator.witness();
    const bool tf32 = evaluator.contract().tf32;
    x.read(line, first, value);
    if (witness) {
      for (size_t k = 0; tf32 && k < value.size(); ++k)
        value[k] = cut_to_tf32({value[k]}, witness).value;
      return;
    }
    sizes = simd::sizes_of(value);
    if (x.is_stored() && sizes.smallest >= kFloat32.min_normal() && !tf32) return;
    exact = !x.read_errors(line, first, value, radius, variance);
    for (size_t k = 0; tf32 && k < value.size(); ++k) {
      const Tracked cut = cut_to_tf32({value[k], radius[k], variance[k]}, witness);
      radius[k] = cut.radius;
      variance[k] = cut.variance;
      exact &= cut.radius == 0;
    }
    if (!exact) sizes.quantum = 0;
  }
};

}  // namespace

void include(simd::Sizes& sizes, const simd::Sizes& more) {
  sizes = {std::min(sizes.smallest, more.smallest), std::max(sizes.largest, more.largest),
           std::min(sizes.quantum, more.quantum), sizes.fourths + more.fourths};
}

void Strip::load(const Evaluator& evaluator, const Operand& x, Range lines, Range terms) {
  const bool plain = layout == Layout::kPlain;
  const int64_t width = terms.count;
  padded_lines = round_up(lines.count, plain ? simd::kGroup : kPanel);
  value.resize(padded_lines * width);
  radius.clear();
  variance.clear();
  line_sizes.assign(lines.count, {});
  sizes = {};

  const auto place = [&](std::span<const double> from, int64_t i, Plane<double>& plane) {
    plane.resize(value.size());
    if (plain) return void(std::ranges::copy(from, plane.begin() + i * width));
    double* const to = plane.data() + i / kPanel * kPanel * width + i % kPanel;
    for (int64_t k = 0; k < width; ++k) to[k * kPanel] = from[k];
  };
  std::vector<double> memory(3 * width);
  const std::span scratch(memory);
  for (int64_t i = 0; i < padded_lines; ++i) {
    Line line{plain ? std::span(value).subspan(i * width, width) : scratch.first(width),
              scratch.subspan(width, width), scratch.last(width)};
    if (i < lines.count) {
      line.read(evaluator, x, lines.first + i, terms.first);
      include(sizes, line_sizes[i] = line.sizes);
    } else {
      std::ranges::fill(line.value, 0);
    }
    if (!plain) place(line.value, i, value);
    if (line.exact) continue;
    place(line.radius, i, radius);
    place(line.variance, i, variance);
  }
}

void Strip::narrow() {
  size.resize(value.size());
  square.resize(value.size());
  simd::narrow(value, size.data(), square.data());
}

}  // namespace guardbit::reference
