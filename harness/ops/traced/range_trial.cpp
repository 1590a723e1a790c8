#include "harness/ops/traced/range_trial.h"

#include <cmath>

namespace guardbit::harness {
namespace {

// What a cast makes of any other number is undefined.
bool holds_integer(DType dtype, double x) {
  const double count = reference::pow2(8 * static_cast<int>(size_of(dtype)));
  const double lowest = dtype == DType::kUInt8 ? 0 : -count / 2;
  return !std::isfinite(x) || (lowest <= x && x < lowest + count);
}

}  // namespace

RangeTrial::RangeTrial(const Tracer& tracer, const Inputs& inputs) {
  const auto hold = [this](const reference::Format& format, reference::Array& result) {
    for (reference::Tracked& x : result.data) {
      const double size = std::abs(x.value);
      if (size > format.max() && std::isfinite(size) && std::isinf(format.round(size)))
        overflow = format.name;
      if (size < reference::kFloat32.min_normal()) x.value = 0;
    }
  };
  const auto hook = [&](const reference::Step& step, reference::Array& result) {
    if (step.format) hold(*step.format, result);
  };
  reference::Evaluator evaluator({}, reference::Witness(0));
  std::vector<reference::Array> outputs = tracer.trace(inputs)->evaluate(inputs, evaluator, hook);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DType dtype = parse_dtype(tracer.signature.outputs[i].dtype);
    if (is_floating(dtype)) hold(format_of(dtype), outputs[i]);
    for (const reference::Tracked& x : outputs[i].data) {
      if (!is_floating(dtype) && !is_opaque(dtype) && !holds_integer(dtype, x.value))
        overflow = name_of(dtype);
      gives_nan |= std::isnan(x.value);
      gives_infinity |= std::isinf(x.value);
    }
  }
}

std::optional<std::string> RangeTrial::problem(const std::string& family,
                                               bool allows_infinity) const {
  if (overflow) return "the reference overflows " + *overflow;
  if (gives_nan && !family.starts_with("nonfinite")) return "the reference gives NaN";
  if (gives_infinity && family != "masked" && !allows_infinity)
    return "the reference gives infinity";
  return std::nullopt;
}

void Tracer::require_in_range(const Inputs& inputs, const Recipe& recipe) const {
  const bool allows_infinity = signature.gives_infinity || !recipe.draw->emptied.empty();
  if (const auto problem = RangeTrial(*this, inputs).problem(recipe.family, allows_infinity))
    throw UsageError(*problem);
}

}  // namespace guardbit::harness
