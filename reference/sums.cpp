#include "reference/sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/execution/stop.h"
#include "reference/product/accumulation.h"
#include "reference/product/narrow_steps.h"
#include "reference/product/operand.h"
#include "reference/product/witness_sum.h"

namespace guardbit::reference {
namespace {

// The largest power of two that divides x.
double lowest_bit(double x) {
  const uint64_t significand = std::bit_cast<uint64_t>(x) | (uint64_t{1} << 52);
  return pow2(std::max(exponent_of(x) - 52 + std::countr_zero(significand), -1022));
}

// A line's sum with the error that its terms bring, and the sizes that Accumulation asks for.
struct LineSum {
  Tracked total;
  double mass = 0;
  double squares = 0;
  double quantum = kInfinity;

  explicit LineSum(std::span<const Tracked> line) {
    for (const Tracked& x : line) add(x);
  }

  void add(const Tracked& x) {
    total = {total.value + x.value, total.radius + x.radius, total.variance + x.variance};
    mass += std::abs(x.value) + x.radius;
    squares += x.value * x.value + x.variance;
    if (x.radius != 0) quantum = 0;
    if (x.value != 0) quantum = std::min(quantum, lowest_bit(x.value));
  }
};

}  // namespace

Array linear(const Array& x, const Array& w) { return linear(*x.evaluator, x, w); }

Array linear(const Array& x, const Array& w, const Array& bias) {
  const Array ones(x.evaluator, {x.lines(), 1}, 1);
  return linear(concat(x, ones), concat(w, reshape(bias, {bias.size(), 1})));
}

Array sum(const Array& x) {
  Shape shape = x.shape;
  shape.back() = 1;
  Array out(x.evaluator, shape);
  const Accumulation accumulation(x.dim(-1));
  const NarrowSteps narrow(x.evaluator->contract(), x.dim(-1), /*of_products=*/false);
  const std::vector<double> ones(x.dim(-1), 1);
  std::vector<double> values(x.dim(-1));
  for (int64_t i = 0; i < x.lines(); ++i) {
    stop_if_due();
    if (const std::optional<Witness>& witness = x.evaluator->witness()) {
      std::ranges::transform(x.line(i), values.begin(), &Tracked::value);
      const WitnessSum plain(*witness, x.dim(-1));
      if (!narrow.any()) plain.arrange(values);
      out.data[i] = {narrow.any() ? narrow.dot(values, ones, *witness)
                                  : plain.order.dot(values, ones)};
    } else {
      const LineSum line(x.line(i));
      const Tracked total = accumulation.add_to(line.total, line.mass, line.squares, line.quantum);
      out.data[i] = narrow.add_to(total, line.mass, line.squares, line.quantum);
    }
  }
  return out;
}

Array cumsum(Array x) {
  x.evaluator->work += 10 * x.size();
  const Contract& contract = x.evaluator->contract();
  const std::optional<Witness>& witness = x.evaluator->witness();
  const int64_t width = x.dim(-1);
  if (witness) {
    const NarrowSteps narrow(contract, width, /*of_products=*/false);
    const Format& format =
        narrow.any() ? contract.narrow_accumulator.value_or(contract.working) : kFloat32;
    // A scan in blocks: each starts from 0, and adds the total of those before it.
    const int64_t block = witness->order().run;
    for (int64_t i = 0; i < x.lines(); ++i) {
      const std::span<Tracked> line = x.line(i);
      double before = 0;
      double running = 0;
      for (int64_t k = 0; k < width; ++k) {
        if (k > 0 && k % block == 0) {
          before = line[k - 1].value;
          running = 0;
        }
        running = format.round_precision(running + line[k].value);
        line[k].value = format.round_precision(before + running);
      }
    }
    return x;
  }
  std::vector<LineSum> sums(x.lines(), LineSum({}));
  for (int64_t k = 0; k < width; ++k) {
    const Accumulation accumulation(k + 1);
    const NarrowSteps narrow(contract, k + 1, /*of_products=*/false);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      LineSum& s = sums[i];
      Tracked& element = x.data[i * width + k];
      s.add(element);
      element = narrow.add_to(accumulation.add_to(s.total, s.mass, s.squares, s.quantum), s.mass,
                              s.squares, s.quantum);
    }
  }
  return x;
}

Array add_to_sum(Array total, const Array& addend, int64_t terms) {
  total = std::move(total) + addend;
  if (total.evaluator->witness()) return total;
  const Array carried = expand(addend, total.shape);
  const std::optional<TensorCore>& core = total.evaluator->contract().tensor_core;
  const double growth = scalar_growth(terms) + (core ? core->growth(terms) : 0);
  const double spread = scalar_variance_factor(terms) + (core ? core->variance_factor(terms) : 0);
  for (int64_t i = 0; i < total.size(); ++i) {
    Tracked& x = total.data[i];
    const double size = std::abs(carried.data[i].value);
    if (x.radius > 0)
      x = settle({x.value, x.radius + growth * size, x.variance + 2 * spread * size * size});
  }
  return total;
}

Array narrow_sum(std::string_view name, const Array& x) {
  Array out = sum(x);
  const Format& format = x.evaluator->contract().working;
  const std::optional<Witness>& witness = x.evaluator->witness();
  // The first term needs no addition, and the last addition's rounding is the caller's.
  const int64_t roundings = x.dim(-1) - 2;
  if (roundings <= 0 || format == kFloat32 || (witness && !witness->takes(name))) return out;

  for (int64_t i = 0; i < x.lines(); ++i) {
    Tracked& total = out.data[i];
    if (witness) {
      total.value = 0;
      for (const Tracked& term : x.line(i)) {
        total.value = witness->round(total.value, format.ulp(total.value)) + term.value;
      }
      continue;
    }
    const LineSum line(x.line(i));
    if (line.mass <= line.quantum * pow2(format.precision)) continue;
    const double typical = format.ulp(std::sqrt((line.squares + total.value * total.value) / 2));
    const double largest = (line.mass + std::abs(total.value) + total.radius) / 2;
    for (int64_t n = 0; n < roundings; ++n) total.radius += format.ulp(largest + total.radius) / 2;
    total.variance += roundings * typical * typical / 12;
    total = settle(total);
  }
  return out;
}

}  // namespace guardbit::reference
