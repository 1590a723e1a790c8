#include "reference/sums.h"

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <optional>
#include <stdexcept>

#include "reference/evaluator.h"
#include "reference/narrow_steps.h"

namespace guardbit::reference {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Rows of each operand that are unpacked at a time.
constexpr int64_t kTile = 256;

// The largest power of two that divides x.
double lowest_bit(double x) {
  const uint64_t significand = std::bit_cast<uint64_t>(x) | (uint64_t{1} << 52);
  return pow2(std::max(exponent_of(x) - 52 + std::countr_zero(significand), -1022));
}

struct LineSummary {
  double quantum = kInfinity;  // Divides every element; 0 if any is inexact.
  double largest = 0;
  bool has_subnormal = false;
};

// Some lines of an operand, as the matrices that the products need.
struct Tile {
  Matrix value;
  Matrix outer;   // |value| + radius
  Matrix moment;  // value² + variance
  std::vector<LineSummary> lines;
  bool exact = true;

  Tile(const Array& x, int64_t first, int64_t count)
      : value(count, x.dim(-1)), outer(count, x.dim(-1)), moment(count, x.dim(-1)), lines(count) {
    const Contract& contract = x.evaluator->contract();
    const std::optional<Witness>& witness = x.evaluator->witness();
    for (int64_t i = 0; i < count; ++i) {
      LineSummary& line = lines[i];
      for (int64_t k = 0; Tracked element : x.line(first + i)) {
        if (contract.tf32) element = cut_to_tf32(element, witness);
        const double size = std::abs(element.value);
        value(i, k) = element.value;
        outer(i, k) = size + element.radius;
        moment(i, k++) = size * size + element.variance;
        exact &= element.radius == 0;
        if (element.radius != 0) line.quantum = 0;
        if (size == 0 || !std::isfinite(size)) continue;
        line.quantum = std::min(line.quantum, lowest_bit(size));
        line.largest = std::max(line.largest, size);
        line.has_subnormal |= size < contract.working.min_normal();
      }
    }
  }

  // Hardware reads float32 as tf32 by dropping bits, unless software rounds first.
  static Tracked cut_to_tf32(Tracked x, const std::optional<Witness>& witness) {
    const double step = kTensorFloat32.ulp(std::abs(x.value) + x.radius);
    if (witness && witness->uses_tensor_core()) return {std::trunc(x.value / step) * step};
    if (witness) return {witness->round(x.value, step)};
    if (x.radius == 0 && kTensorFloat32.round_precision(x.value) == x.value) return x;
    return settle({x.value, x.radius + step, x.variance + step * step / 3});
  }
};

// The unit that this contract's products may run on. Tensor cores take no full float32 operands.
std::optional<TensorCore> tensor_core_of(const Contract& contract) {
  if (!contract.tensor_core || contract.working != kFloat32) return contract.tensor_core;
  return contract.tf32 ? std::optional(contract.tensor_core->with_tf32()) : std::nullopt;
}

// What adding up `terms` numbers costs. A kernel may mix tensor cores with float32 additions.
class Accumulation {
 public:
  Accumulation(int64_t terms, const std::optional<TensorCore>& core)
      : growth_(scalar_growth(terms) + (core ? core->growth(terms) : 0)),
        variance_(scalar_variance_factor(terms) + (core ? core->variance_factor(terms) : 0)),
        underflow_(2 * terms * kFloat32.min_normal()),
        exact_bits_(core ? std::min(core->aligned_bits, core->sum_bits) : kFloat32.precision) {}

  // `total` holds the error that the terms bring. `mass` is Σ|term|, `squares` is Σ term², and
  // every term is a multiple of `quantum`.
  Tracked add_to(Tracked total, double mass, double squares, double quantum) const {
    const bool representable =
        quantum >= kFloat32.min_normal() && mass <= quantum * pow2(exact_bits_);
    if (mass == 0 || representable) return {total.value};
    // No partial sum, in any order, passes the sum of the positive or of the negative terms.
    const double largest_partial = (mass + std::abs(total.value) + total.radius) / 2;
    total.radius += growth_ * largest_partial + underflow_;
    total.variance += variance_ * (squares + total.value * total.value) + underflow_ * underflow_;
    return settle(total);
  }

 private:
  double growth_;
  double variance_;
  double underflow_;
  int exact_bits_;
};

Matrix product(const Matrix& a, const Matrix& b) { return a * b.transpose(); }

// Writes a·bᵀ, tracked, into rows of `out` that lie `stride` apart.
void track_tile(const Tile& a, const Tile& b, const Contract& contract, Tracked* out,
                int64_t stride) {
  const std::optional<TensorCore> core = tensor_core_of(contract);
  const Accumulation accumulation(a.value.cols(), core);
  const NarrowSteps narrow(contract, a.value.cols(), /*of_products=*/true);
  const Matrix value = product(a.value, b.value);
  const Matrix mass = product(a.outer, b.outer);
  const Matrix squares = product(a.moment, b.moment);
  // The operands' errors are what they add to those two sums.
  Matrix radius = Matrix::Zero(value.rows(), value.cols());
  Matrix variance = radius;
  if (!a.exact || !b.exact) {
    radius = mass - product(a.value.cwiseAbs(), b.value.cwiseAbs());
    variance = squares - product(a.value.cwiseAbs2(), b.value.cwiseAbs2());
  }

  // A tensor core aligns a subnormal operand's product as if it were the smallest normal's.
  const double smallest = contract.working.min_normal();
  const auto phantom = [&](const LineSummary& x, const LineSummary& y) {
    return core && x.has_subnormal ? smallest * std::max(y.largest, smallest) : 0;
  };
  for (int64_t i = 0; i < value.rows(); ++i) {
    for (int64_t j = 0; j < value.cols(); ++j) {
      const double extra = phantom(a.lines[i], b.lines[j]) + phantom(b.lines[j], a.lines[i]);
      const double quantum = a.lines[i].quantum * b.lines[j].quantum;
      const Tracked total =
          accumulation.add_to({value(i, j), std::abs(radius(i, j)), std::abs(variance(i, j))},
                              mass(i, j) + 2 * extra, squares(i, j) + extra * extra, quantum);
      out[i * stride + j] = narrow.add_to(total, mass(i, j), squares(i, j), quantum);
    }
  }
}

// As track_tile, with every addition carried out.
void witness_tile(const Tile& a, const Tile& b, Evaluator& evaluator, Tracked* out,
                  int64_t stride) {
  const Contract& contract = evaluator.contract();
  const Witness& witness = *evaluator.witness();
  const auto core = witness.uses_tensor_core() ? tensor_core_of(contract) : std::nullopt;
  const SumOrder order = witness.order();
  const NarrowSteps narrow(contract, a.value.cols(), /*of_products=*/true);
  const auto terms = static_cast<size_t>(a.value.cols());
  for (int64_t i = 0; i < a.value.rows(); ++i) {
    for (int64_t j = 0; j < b.value.rows(); ++j) {
      const std::span x(a.value.row(i).data(), terms);
      const std::span y(b.value.row(j).data(), terms);
      out[i * stride + j] = {narrow.any() ? narrow.dot(x, y, witness)
                             : core       ? core->dot(x, y, contract.working)
                                          : order.dot(x, y)};
    }
  }
}

// A line's sum with the error that its terms bring, and the sizes that Accumulation asks for.
struct LineSum {
  Tracked total;
  double mass = 0;
  double squares = 0;
  double quantum = kInfinity;

  explicit LineSum(std::span<const Tracked> line) {
    for (const Tracked& x : line) {
      total = {total.value + x.value, total.radius + x.radius, total.variance + x.variance};
      mass += std::abs(x.value) + x.radius;
      squares += x.value * x.value + x.variance;
      if (x.radius != 0) quantum = 0;
      if (x.value != 0) quantum = std::min(quantum, lowest_bit(x.value));
    }
  }
};

}  // namespace

Array linear(const Array& x, const Array& w) {
  if (x.dim(-1) != w.dim(-1)) {
    throw std::invalid_argument(
        std::format("cannot multiply rows of {} with rows of {}", x.dim(-1), w.dim(-1)));
  }
  Evaluator& evaluator = *x.evaluator;
  const int64_t columns = w.dim(-2);
  Shape shape = x.shape;
  shape.back() = columns;
  Array out(&evaluator, shape);
  if (out.size() == 0) return out;

  evaluator.work += out.size() * x.dim(-1) + 4 * w.size();
  const int64_t batches = w.lines() / columns;
  const int64_t rows = x.lines() / batches;
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t i = 0; i < rows; i += kTile) {
      const Tile a(x, batch * rows + i, std::min(kTile, rows - i));
      for (int64_t j = 0; j < columns; j += kTile) {
        const Tile b(w, batch * columns + j, std::min(kTile, columns - j));
        Tracked* const corner = &out.line(batch * rows + i)[j];
        if (evaluator.witness()) {
          witness_tile(a, b, evaluator, corner, columns);
        } else {
          track_tile(a, b, evaluator.contract(), corner, columns);
        }
      }
    }
  }
  return out;
}

Array linear(const Array& x, const Array& w, const Array& bias) {
  const Array ones(x.evaluator, {x.lines(), 1}, 1);
  return linear(concat(x, ones), concat(w, reshape(bias, {bias.size(), 1})));
}

Array sum(const Array& x) {
  Shape shape = x.shape;
  shape.back() = 1;
  Array out(x.evaluator, shape);
  const Accumulation accumulation(x.dim(-1), std::nullopt);
  const NarrowSteps narrow(x.evaluator->contract(), x.dim(-1), /*of_products=*/false);
  const std::vector<double> ones(x.dim(-1), 1);
  std::vector<double> values(x.dim(-1));
  for (int64_t i = 0; i < x.lines(); ++i) {
    if (const std::optional<Witness>& witness = x.evaluator->witness()) {
      std::ranges::transform(x.line(i), values.begin(), &Tracked::value);
      out.data[i] = {narrow.any() ? narrow.dot(values, ones, *witness)
                                  : witness->order().dot(values, ones)};
    } else {
      const LineSum line(x.line(i));
      const Tracked total = accumulation.add_to(line.total, line.mass, line.squares, line.quantum);
      out.data[i] = narrow.add_to(total, line.mass, line.squares, line.quantum);
    }
  }
  return out;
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
