#include "harness/causes/ops/block_arithmetic.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"
#include "reference/ops/quantized_linear.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

// A value is ((element - zero) × scale - offset) × whole.
struct ValueParts {
  int64_t k;
  double element;
  double zero;
  double scale;
  double offset;
  double whole;

  double value() const { return ((element - zero) * scale - offset) * whole; }
};

using Decoding = std::function<double(ValueParts)>;

Array decoded_by(const Decoding& decoding, const reference::BlockTensors& tensors,
                 reference::Evaluator& evaluator) {
  Array out(&evaluator, tensors.shape());
  evaluator.work += 20 * out.size();
  for (int64_t index = 0, n = 0; n < out.size(); ++index) {
    const reference::BlockMatrix m(tensors, index);
    for (int64_t row = 0; row < m.layout.rows; ++row) {
      for (int64_t k = 0; k < m.layout.terms; ++k, ++n) {
        const int64_t block = m.block_of(row, k);
        out.data[n] = evaluator.arithmetic(
            {decoding({k, m.element(row, k), m.zeros.empty() ? 0 : m.zeros[block], m.scales[block],
                       m.offsets.empty() ? 0 : m.offsets[block], m.factor()})});
      }
    }
  }
  return out;
}

Formula with_decoding(const BlockOperand& operand, const Decoding& decoding) {
  return [=](const Operands& in) {
    const Array w = decoded_by(decoding, operand.view(in.inputs()), in.evaluator());
    if (operand.codes == kOnlyOperand.codes) return Arrays{w};
    const bool is_quantized = kLeftOperand.is_quantized(in.inputs());
    const Array x =
        is_quantized ? dequantize(in.evaluator(), kLeftOperand.view(in.inputs())) : in["x"];
    const Array weight = is_quantized ? w : may_round(reference::kDecodedOperands, w);
    const std::optional<Array> bias = in.optional("bias");
    return Arrays{bias ? linear(x, weight, *bias) : linear(x, weight)};
  };
}

double flushed_below(double least, double x) { return std::abs(x) < least ? 0 : x; }

}  // namespace

Hypotheses arithmetic_mistakes(const Analysis& analysis, const BlockOperand& operand) {
  Hypotheses hypotheses;
  const auto add = [&](Cause cause, const Decoding& decoding) {
    hypotheses.push_back({std::move(cause), {.formula = with_decoding(operand, decoding)}});
  };
  const auto add_change = [&](Cause cause, double ValueParts::* part,
                              const std::function<double(double)>& change) {
    add(std::move(cause), [=](ValueParts parts) {
      parts.*part = change(parts.*part);
      return parts.value();
    });
  };
  const reference::BlockTensors tensors = operand.view(analysis.inputs);
  const reference::Element& element = *tensors.format.element;
  if (!element.is_integer()) {
    add_change({"underflow", fmt::format("the subnormal codes of {} are read as 0", element.name)},
               &ValueParts::element, [least = reference::pow2(1 - element.bias)](double x) {
                 return flushed_below(least, x);
               });
  } else if (element.lowest < 0) {
    add_change({"argument misread",
                fmt::format("the code {} is read as {}", element.lowest, -element.highest)},
               &ValueParts::element,
               [least = -element.highest](double x) { return std::max(x, least); });
  }
  const reference::Element* const of_scales = tensors.format.scale_element;
  const double least_scale = of_scales != nullptr ? reference::pow2(1 - of_scales->bias)
                                                  : reference::kFloat16.min_normal();
  add_change({"underflow", fmt::format("scales below {:.2g} are read as 0", least_scale)},
             &ValueParts::scale, [=](double x) { return flushed_below(least_scale, x); });
  add_change({"argument misread", "the sign of a negative scale is lost"}, &ValueParts::scale,
             [](double x) { return std::abs(x); });
  for (const Format& narrow : {reference::kBFloat16, reference::kFloat16}) {
    const bool is_working = narrow == analysis.contract.working;
    const auto cause = [&](const char* what, const char* point) {
      return Cause{"narrow operand", fmt::format("{} rounded to {}", what, narrow.name),
                   is_working && analysis.has_point(point) ? Names{point} : Names()};
    };
    add(cause("the scales are", reference::kScales), [=](ValueParts parts) {
      parts.scale = narrow.round(parts.scale * parts.whole) / parts.whole;
      return parts.value();
    });
    add(cause("the decoded values are", reference::kDecodedOperands),
        [=](const ValueParts& parts) { return narrow.round(parts.value()); });
  }
  if (operand.codes == kOnlyOperand.codes) return hypotheses;
  const int64_t terms = tensors.shape().back();
  for (const auto& [length, words] : dropped_tails("K", terms)) {
    add({"dropped tail", words + (terms - length == 1 ? " is dropped" : " are dropped")},
        [length](const ValueParts& parts) { return parts.k < length ? parts.value() : 0; });
  }
  return hypotheses;
}

}  // namespace guardbit::harness::causes
