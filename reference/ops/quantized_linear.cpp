#include "reference/ops/quantized_linear.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/ops/gemm_4bit.h"
#include "reference/product/accumulation.h"
#include "reference/product/operand.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

// Each operand's two scales are multiplied, maybe after one is inverted, and then applied. That is
// six roundings of each term, and a partial sum is charged for only half of all the terms' sizes.
constexpr int64_t kScaleRoundings = 12;

// A quantised operand, with the roundings to the working format that a kernel may give it.
class Factor {
 public:
  Factor(const Evaluator& evaluator, BlockMatrix decoder, const char* decoding, bool may_decode)
      : matrix(std::move(decoder)),
        working_(evaluator.contract().working),
        witness_(evaluator.witness()) {
    const bool is_narrow = working_.precision < kFloat32.precision;
    const auto takes = [&](const char* point) { return !witness_ || witness_->takes(point); };
    rounds_scales_ = is_narrow && evaluator.contract().allows(kScales) && takes(kScales);
    decodes_ = is_narrow && may_decode && takes(decoding);
    if (witness_ && rounds_scales_) {
      for (double& scale : matrix.scales)
        scale = rounded(scale * matrix.factor()) / matrix.factor();
    }
    const auto is_power = [&](double scale) {
      return scale == 0 ||
             std::abs(scale * matrix.factor()) == pow2(exponent_of(scale * matrix.factor()));
    };
    decodes_exactly_ =
        decodes_ && matrix.offsets.empty() && std::ranges::all_of(matrix.scales, is_power);
    if (matrix.zeros.empty() && matrix.offsets.empty()) return;
    const int64_t blocks = matrix.layout.term_blocks;
    subtracted_.resize(matrix.layout.row_blocks);
    for (int64_t n = 0; n < std::ssize(matrix.scales); ++n) {
      double& most = subtracted_[n / blocks];
      most = std::max(most, std::abs(matrix.subtracted(n) * matrix.factor()));
    }
  }

  BlockMatrix matrix;

  // These rows, or all.
  Operand operand(const Indices* rows) const {
    const int64_t terms = matrix.layout.terms;
    return {{rows != nullptr ? std::ssize(*rows) : matrix.layout.rows, terms},
            [this, rows, terms](int64_t first, int64_t, std::span<double> values) {
              matrix.read(rows != nullptr ? (*rows)[first / terms] : first / terms, first % terms,
                          values);
              if (!witness_ || !decodes_) return;
              for (double& x : values) x = rounded(x);
            }};
  }

  // The largest zero point or offset of a row, in the units of its values.
  double subtracted(int64_t row) const {
    return subtracted_.empty() ? 0 : subtracted_[row / matrix.layout.block_rows];
  }

  // Adds the cost of the roundings to a sum. `own` is this operand's line, and `other` the other's.
  void charge(Tracked& total, const Terms& terms, const simd::Sizes& own,
              const simd::Sizes& other) const {
    // A rounding moves x by at most u·|x|, and its mean square over a binade is under (u·x)²/4.
    const double u = pow2(-working_.precision);
    if (rounds_scales_) {  // One scale's error is that of many terms, and maybe of all.
      total.radius += u * (terms.mass + total.radius);
      total.variance += u * u / 4 * (terms.squares + total.value * total.value);
    }
    if (!decodes_) return;
    if (!decodes_exactly_) {
      total.radius += u * (terms.mass + total.radius);
      total.variance += u * u / 4 * terms.squares;
    }
    if (own.smallest < working_.min_normal() && own.quantum < working_.ulp(0)) {
      const double lost = std::min(working_.ulp(0) / 2, own.largest) * other.largest;
      total.radius += matrix.layout.terms * lost;
      total.variance += matrix.layout.terms * lost * lost / 3;
    }
  }

 private:
  double rounded(double x) const { return witness_->round(x, working_.ulp(x)); }

  Format working_;
  std::optional<Witness> witness_;
  bool rounds_scales_ = false;
  bool decodes_ = false;
  bool decodes_exactly_ = false;
  std::vector<double> subtracted_;
};

Accumulator accumulator_for(const Contract& contract, const BlockFormat* x, const BlockFormat& w) {
  Accumulator accumulator = default_accumulator(contract);
  accumulator.more_roundings = kScaleRoundings;
  if (x == nullptr) return accumulator;
  // Codes are narrow whatever the working format is, and their scales are applied apart.
  accumulator.core = contract.tensor_core;
  if (contract.fp8_core && x->element->is_fp8() && w.element->is_fp8()) {
    accumulator.core = contract.fp8_core;
    accumulator.run = contract.fp8_promote_every;
  }
  accumulator.operands = kFloat32;
  if (!contract.integer_sums || !x->element->is_integer() || !w.element->is_integer())
    return accumulator;
  return {.is_integer = true,
          .run = std::gcd(x->block_terms, w.block_terms),
          .more_roundings = kScaleRoundings};
}

// A kernel may sum the products with the zero points apart, and take them off afterwards. Then it
// adds these further terms, once and once negated.
class ZeroPointTerms {
 public:
  ZeroPointTerms(const Operand& other, const Accumulator& accumulator)
      : accumulation_(other.dim(-1), accumulator), other_(other) {}

  void prepare() {
    std::vector<double> values(other_.dim(-1));
    for (int64_t line = 0; line < other_.lines(); ++line) {
      other_.read(line, 0, values);
      Sums& sums = lines_.emplace_back();
      for (const double x : values)
        sums = {sums.value + x, sums.mass + std::abs(x), sums.squares + x * x};
    }
  }

  void charge(Tracked& total, int64_t line, double subtracted) const {
    if (subtracted == 0) return;
    const Sums& sums = lines_[line];
    const Tracked more = accumulation_.add_to({subtracted * sums.value}, subtracted * sums.mass,
                                              subtracted * subtracted * sums.squares, 0);
    total.radius += 2 * more.radius;
    total.variance += 2 * more.variance;
  }

 private:
  struct Sums {
    double value = 0;
    double mass = 0;
    double squares = 0;
  };

  Accumulation accumulation_;
  const Operand& other_;
  std::vector<Sums> lines_;
};

// The rows of x, however they are given.
struct Left {
  std::optional<Array> plain;
  std::optional<Factor> quantized;
  const BlockFormat* format = nullptr;
  Shape shape;

  Left(Evaluator& evaluator, const Activations& x) {
    if (const auto* tensors = std::get_if<BlockTensors>(&x.values)) {
      shape = tensors->shape();
      format = &tensors->format;
      if (shape.size() == 2) {
        quantized.emplace(evaluator, BlockMatrix(*tensors, 0), kDecodedOperands,
                          evaluator.contract().allows(kDecodedOperands));
      }
      return;
    }
    plain = std::get<Array>(x.values);
    shape = plain->shape;
    if (!x.quantizer) return;
    format = &x.quantizer->format;
    plain =
        could_round(kDecodedOperands, may_quantize(*x.quantizer, "quantized x", std::move(*plain)));
  }
};

// Some rows of x, or all, times one matrix.
Array product_with(Evaluator& evaluator, const Left& x, const Indices* rows, const BlockTensors& w,
                   int64_t index) {
  const Contract& contract = evaluator.contract();
  const Factor weight(evaluator, BlockMatrix(w, index), kDecodedOperands,
                      x.format == nullptr || contract.allows(kDecodedOperands));
  const std::optional<Array> taken =
      x.plain && rows != nullptr ? std::optional(take(*x.plain, *rows)) : std::nullopt;
  const Operand left = x.plain ? Operand(taken ? *taken : *x.plain) : x.quantized->operand(rows);
  const Operand right = weight.operand(nullptr);
  const Accumulator accumulator = accumulator_for(contract, x.format, w.format);

  const auto subtracts = [](const BlockMatrix& m) {
    return !m.zeros.empty() || !m.offsets.empty();
  };
  ZeroPointTerms of_w(left, accumulator);
  ZeroPointTerms of_x(right, accumulator);
  if (!evaluator.witness() && subtracts(weight.matrix)) of_w.prepare();
  if (!evaluator.witness() && x.quantized && subtracts(x.quantized->matrix)) of_x.prepare();
  return linear(evaluator, left, right, accumulator, [&](Tracked& total, const Terms& terms) {
    weight.charge(total, terms, terms.of_w, terms.of_x);
    of_w.charge(total, terms.row, weight.subtracted(terms.column));
    if (!x.quantized) return;
    x.quantized->charge(total, terms, terms.of_x, terms.of_w);
    of_x.charge(total, terms.column,
                x.quantized->subtracted(rows != nullptr ? (*rows)[terms.row] : terms.row));
  });
}

Array with_bias(Array product, const Array& bias, int64_t terms) {
  if (!product.evaluator->contract().allows(kSumBeforeBias))
    return add_to_sum(std::move(product), bias, terms);
  return may_round(kSumBeforeBias, std::move(product)) + bias;
}

}  // namespace

Array quantized_linear(Evaluator& evaluator, const Activations& x, const BlockTensors& w,
                       const std::optional<Array>& bias, const std::optional<Indices>& ids) {
  const Left left(evaluator, x);
  const Shape shape = w.shape();
  if (left.shape.size() != 2 || shape.size() != (ids ? 3 : 2) || left.shape[1] != shape.back()) {
    throw std::invalid_argument(
        fmt::format("x must decode to [M, K] and w to [{}N, K], not {} and {}", ids ? "E, " : "",
                    left.shape, shape));
  }
  const Shape columns(shape.begin(), shape.end() - 1);
  if (bias && bias->shape != columns)
    throw std::invalid_argument(fmt::format("the bias must be {}, not {}", columns, bias->shape));
  if (!ids) {
    Array out = product_with(evaluator, left, nullptr, w, 0);
    return bias ? with_bias(std::move(out), *bias, shape.back()) : std::move(out);
  }

  const auto is_expert = [&](int64_t id) { return id >= -1 && id < shape[0]; };
  if (std::ssize(*ids) != left.shape[0] || !std::ranges::all_of(*ids, is_expert)) {
    throw std::invalid_argument(
        fmt::format("ids must be {} numbers from -1 to {}", left.shape[0], shape[0] - 1));
  }
  std::map<int64_t, Indices> rows_of;
  for (int64_t i = 0; i < std::ssize(*ids); ++i) rows_of[(*ids)[i]].push_back(i);
  rows_of.erase(-1);
  Array out(&evaluator, {left.shape[0], shape[1]});
  for (const auto& [expert, rows] : rows_of) {
    Array part = product_with(evaluator, left, &rows, w, expert);
    if (bias) part = with_bias(std::move(part), select(*bias, expert), shape.back());
    put(out, rows, part);
  }
  return out;
}

}  // namespace guardbit::reference
