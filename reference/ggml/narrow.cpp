#include "reference/ggml/narrow.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/blocks/quantize.h"
#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/product/operand.h"
#include "reference/sums.h"

namespace guardbit::reference::ggml {
namespace {

// A contract may cost precision, never range, so this scale has no upper limit.
constexpr Format kUnboundedFloat16{"float16", kFloat16.precision, kFloat16.min_exponent,
                                   kFloat32.max_exponent, false};

Quantizer to_int8(int64_t block) {
  return {{.element = find_element("int8"),
           .block_terms = block,
           .scale_format = block == 32 ? kUnboundedFloat16 : kFloat32,
           .is_inline = true},
          kFloat32};
}

// Intermediates are recorded by token, so steps on anything else get an evaluator of their own.
template <typename Steps>
Array unrecorded(Evaluator& evaluator, const Contract& contract, Steps steps) {
  Evaluator own(contract, evaluator.witness());
  Array result = steps(own);
  evaluator.work += own.work;
  result.evaluator = &evaluator;
  return result;
}

// code × scale - offset, with the scale, the offset and each result rounded to `format`.
Tracked decoded(double value, double scale, double offset, bool has_sub_blocks,
                const Format& format, const std::optional<Witness>& witness) {
  if (scale == 0 || !std::isfinite(value)) return {value};
  const double code = std::round(2 * (value + offset) / scale) / 2;  // E2M1 has halves.
  if (witness) {
    const auto round = [&](double x) { return witness->round(x, format.ulp(x)); };
    return {round(round(code * round(scale)) - round(offset))};
  }
  const Tracked of_scale = has_sub_blocks ? with_rounding({scale}, format) : Tracked{scale};
  const Tracked scaled = with_rounding(
      {code * scale, std::abs(code) * of_scale.radius, code * code * of_scale.variance}, format);
  if (offset == 0) return scaled;
  const Tracked taken = with_rounding({offset}, format);
  return with_rounding({value, scaled.radius + taken.radius, scaled.variance + taken.variance},
                       format);
}

void decode_matrix(const BlockMatrix& matrix, const Format& format, Evaluator& evaluator,
                   std::span<Tracked> out) {
  const BlockLayout& layout = matrix.layout;
  std::vector<double> values(layout.terms);
  evaluator.work += 40 * std::ssize(out);
  for (int64_t row = 0; row < layout.rows; ++row) {
    matrix.read(row, 0, values);
    for (int64_t k = 0; k < layout.terms; ++k) {
      const int64_t block = matrix.block_of(row, k);
      const double offset = matrix.offsets.empty() ? 0 : matrix.offsets[block];
      Tracked& x = out[row * layout.terms + k] =
          decoded(values[k], matrix.scales[block], offset, layout.format.is_k_quant(), format,
                  evaluator.witness());
      if (evaluator.witness()) continue;
      // A kernel may sum the products with the codes and with what is taken off them apart.
      const double apart = 2 * kUnitRoundoff * std::abs(matrix.subtracted(block));
      x = {x.value, x.radius + layout.block_terms * apart, x.variance + apart * apart};
    }
  }
}

}  // namespace

std::vector<std::string> narrowing_points(const std::string& name) {
  return {name + " to int8 by 256", name + " to int8 by 32", name + " to bfloat16",
          name + " to float16"};
}

Array may_narrow(const std::string& name, Array x) {
  const Contract& contract = x.evaluator->contract();
  x.evaluator->record(name, x);
  for (const int64_t block : {256, 32}) {
    const std::string point = name + " to int8 by " + std::to_string(block);
    if (contract.allows(point) && x.dim(-1) % block == 0)
      x = may_quantize(to_int8(block), name, std::move(x));
  }
  if (contract.allows(name + " to bfloat16")) x = may_round_to(kBFloat16, name, std::move(x));
  return could_round_to_float16(name, std::move(x));
}

Array could_round_to_float16(const std::string& name, Array x) {
  if (!x.evaluator->contract().allows(name + " to float16")) return x;
  return may_round_to(kFloat16, name, std::move(x));
}

Shape Matrices::shape() const {
  const auto* numbers = std::get_if<Array>(&stored);
  return numbers != nullptr ? numbers->shape : std::get<BlockTensors>(stored).shape();
}

Array Matrices::decode(Evaluator& evaluator, const std::string& name,
                       const Indices& numbers) const {
  const Shape all = shape();
  if (const auto* plain = std::get_if<Array>(&stored)) {
    return unrecorded(evaluator, evaluator.contract(), [&](Evaluator& own) {
      Array chosen = take(*plain, numbers);
      chosen.evaluator = &own;
      return could_round_to_float16(name, std::move(chosen));
    });
  }
  const bool is_narrow = evaluator.contract().allows(name + " to float16") &&
                         (!evaluator.witness() || evaluator.witness()->takes(name));
  Array out(&evaluator, {std::ssize(numbers), all[1], all[2]});
  const int64_t size = all[1] * all[2];
  for (int64_t n = 0; n < std::ssize(numbers); ++n) {
    decode_matrix(BlockMatrix(std::get<BlockTensors>(stored), numbers[n]),
                  is_narrow ? kFloat16 : kFloat32, evaluator,
                  std::span(out.data).subspan(n * size, size));
  }
  return out;
}

Indices Matrices::all() const {
  Indices numbers(shape()[0]);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Array Matrices::subtracted(Evaluator& evaluator, const Indices& numbers) const {
  const Shape all = shape();
  Array out(&evaluator, {std::ssize(numbers), all[1], all[2]});
  const auto* blocks = std::get_if<BlockTensors>(&stored);
  const int64_t size = all[1] * all[2];
  for (int64_t n = 0; blocks != nullptr && n < std::ssize(numbers); ++n) {
    const BlockMatrix matrix(*blocks, numbers[n]);
    for (int64_t i = 0; i < size; ++i)
      out.data[n * size + i] = {matrix.subtracted(matrix.block_of(i / all[2], i % all[2]))};
  }
  return out;
}

Array error_of_block_sums(const Array& x, const Array& quantised, const Array& subtracted) {
  constexpr int64_t kBlock = 32;
  const auto block_sums = [](const Array& of) {
    Shape shape = of.shape;
    shape.back() /= kBlock;
    return reshape(sum(reshape(of, {of.size() / kBlock, kBlock})), shape);
  };
  return unrecorded(*x.evaluator, x.evaluator->contract(), [&](Evaluator& own) {
    Array sums = block_sums(x);
    sums.evaluator = &own;
    const Array of_block = exact(block_sums(subtracted) * constant(x, 1.0 / kBlock));
    return linear(own, quantised, subtracted) -
           linear(own, may_round_to(kFloat16, kBlockSums, std::move(sums)), of_block);
  });
}

Array product(const Array& x, const Array& w, const std::string& narrow_sums) {
  Evaluator& evaluator = *x.evaluator;
  if (!evaluator.contract().allows(narrow_sums)) return linear(x, w);
  Contract contract = evaluator.contract();
  contract.narrow_accumulator = kFloat16;
  return unrecorded(evaluator, contract, [&](Evaluator& own) {
    return may_round_to(kFloat16, "sum", linear(own, x, w));
  });
}

Array largest_sums(const Array& x, const Array& w) {
  const Array mass = linear(abs(exact(x)), abs(exact(w)));
  return exact((mass + abs(linear(exact(x), exact(w)))) * constant(x, 0.5));
}

}  // namespace guardbit::reference::ggml
