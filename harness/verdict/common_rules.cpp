#include "harness/verdict/common_rules.h"

#include <cmath>

#include "harness/checks/check.h"
#include "harness/ops/block_operand.h"

namespace guardbit::harness {
namespace {

struct Tolerance {
  double relative;
  double absolute;

  bool accepts(double got, double right) const {
    return std::abs(got - right) <= absolute + relative * std::abs(right);
  }
};

Tolerance assert_close_defaults(DType dtype) {
  if (dtype == DType::kFloat64) return {1e-7, 1e-7};
  if (dtype == DType::kFloat32) return {1.3e-6, 1e-5};
  if (dtype == DType::kBFloat16) return {1.6e-2, 1e-5};
  return dtype == DType::kFloat16 ? Tolerance{1e-3, 1e-5} : Tolerance{0, 0};
}

// DeepGEMM allows 0.001 for two 8-bit operands, 0.01 with one of 4 bits, and 0.02 with two.
double deepgemm_limit(const Inputs& inputs) {
  int narrow = 0;
  for (const BlockOperand& operand : {kLeftOperand, kRightOperand}) {
    const std::optional<reference::BlockFormat> format = operand.format_in(inputs.scalars);
    narrow += format && format->element->bits < 8 ? 1 : 0;
  }
  return narrow == 0 ? 0.001 : 0.01 * narrow;
}

std::map<std::string, bool> apply_quantized_rules(const Observation& seen, const Oracle& oracle) {
  if (!oracle.inputs().unquantized) return {};
  if (!comparable(seen, oracle)) return {{kQuantizedRules[0], false}, {kQuantizedRules[1], false}};
  const Inputs plain = oracle.inputs().unquantized();
  const Oracle exact(find_op("linear"), plain, Json::object(), {});
  double both = 0;
  double got_squares = 0;
  double right_squares = 0;
  for (int64_t i = 0; i < seen.outputs[0].size(); ++i) {
    const double got = seen.outputs[0].at(i);
    const double right = exact.outputs()[0].data[i].value;
    both += got * right;
    got_squares += got * got;
    right_squares += right * right;
  }
  return {{kQuantizedRules[0],
           1 - 2 * both / (got_squares + right_squares) < deepgemm_limit(oracle.inputs())},
          {kQuantizedRules[1], both / std::sqrt(got_squares * right_squares) > 0.97}};
}

}  // namespace

std::map<std::string, bool> apply_common_rules(const Observation& seen, const Oracle& oracle) {
  bool same_kind = comparable(seen, oracle);
  bool close = true;
  bool roughly = true;
  bool small_error = true;
  for (size_t output = 0; same_kind && output < seen.outputs.size(); ++output) {
    const Tolerance defaults = assert_close_defaults(oracle.dtype(output));
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < seen.outputs[output].size(); ++i) {
      const double got = seen.outputs[output].at(i);
      const double right = oracle.format(output).round(oracle.outputs()[output].data[i].value);
      if (!std::isfinite(got) || !std::isfinite(right)) {
        same_kind &= got == right || (std::isnan(got) && std::isnan(right));
        continue;
      }
      close &= defaults.accepts(got, right);
      roughly &= Tolerance{1e-2, 1e-2}.accepts(got, right);
      error += (got - right) * (got - right);
      size += right * right;
    }
    small_error &= error <= 5e-4 * size;
  }
  std::map<std::string, bool> rules = apply_quantized_rules(seen, oracle);
  rules.insert({{kCommonRules[0], same_kind && close},
                {kCommonRules[1], same_kind && roughly},
                {kCommonRules[2], same_kind && small_error}});
  return rules;
}

}  // namespace guardbit::harness
