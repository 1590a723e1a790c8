// Known mistakes in rms_norm and layer_norm.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

// A norm, with the places where kernels mistake.
struct Norm {
  bool centres;
  Sum add_values = reference::sum;
  Sum add_squares = reference::sum;
  int64_t extra_divisor = 0;  // Of the mean square.
  int64_t padding = 0;        // Zeros that are centred and squared with the rest.
  bool eps_outside = false;
  double weight_offset = 0;
  bool bias_first = false;

  bool eps_is_floor = false;
  std::string narrow_step = {};  // Is rounded to the working format, for real.

  Array step(std::string_view name, Array x) const {
    if (name != narrow_step) return x;
    for (Tracked& element : x.data)
      element.value = x.evaluator->contract().working.round_precision(element.value);
    return x;
  }

  Array inverse_root(Array variance, double eps) const {
    const Array one = constant(variance, 1);
    if (eps_outside) return one / (one / rsqrt(variance) + constant(one, eps));
    if (!eps_is_floor) return rsqrt(variance + constant(one, eps));
    for (Tracked& element : variance.data) element.value = std::max(element.value, eps);
    return rsqrt(std::move(variance));
  }

  Arrays operator()(const Operands& in) const {
    Array x = in["x"];
    const double count = x.dim(-1);
    const Array mean = step("mean", centres ? add_values(x) / constant(x, count) : constant(x, 0));
    x = step("centred", std::move(x) - mean);
    const Array squares = add_squares(step("squares", x * x)) + mean * mean * constant(x, padding);
    const Array variance = step("mean square", squares / constant(x, count + extra_divisor));
    Array y = x * step("scale", inverse_root(variance, in.scalar("eps")));
    const Array bias = in.optional("bias").value_or(constant(x, 0));
    if (bias_first) y = std::move(y) + bias;
    y = step("weighted",
             may_round("normalised", std::move(y)) * (in["weight"] + constant(x, weight_offset)));
    return {bias_first ? y : y + bias};
  }
};

Hypotheses norm_mistakes(const Analysis& analysis) {
  const bool centres = analysis.op.name == "layer_norm";
  Hypotheses hypotheses = sum_hypotheses(analysis, "N", "sum of squares", [=](const Sum& add) {
    return Norm{.centres = centres, .add_squares = add};
  });
  const auto mistake = [&](const char* words, const Norm& norm) {
    hypotheses.push_back({{"formula", words}, {.formula = norm}});
  };
  mistake("the mean square is divided by N - 1, not N", {.centres = centres, .extra_divisor = -1});
  mistake("eps is added after the square root, not before",
          {.centres = centres, .eps_outside = true});
  mistake("the result is multiplied by 1 + weight", {.centres = centres, .weight_offset = 1});
  mistake(centres ? "the mean is not subtracted" : "the mean is subtracted, as in layer_norm",
          {.centres = !centres});
  mistake("eps is a floor for the mean square, and not added to it",
          {.centres = centres, .eps_is_floor = true});
  // These leave the normalised value as it is, which the reference's witnesses cannot.
  const Format& working = analysis.contract.working;
  for (const std::string& point : analysis.op.rounding_points) {
    hypotheses.push_back(
        {{"narrow intermediate",
          fmt::format("\"{}\" is rounded to {}, so only {} bits survive", point, working.name,
                      working.precision),
          {point}},
         {.formula = Norm{.centres = centres, .narrow_step = point}, .witness = 2}});
  }
  if (!centres) return hypotheses;

  mistake("the bias is added before the weight is applied", {.centres = true, .bias_first = true});
  const Hypotheses of_both = sum_hypotheses(analysis, "N", "mean and variance", [](const Sum& add) {
    return Norm{.centres = true, .add_values = add, .add_squares = add};
  });
  const Hypotheses of_mean = sum_hypotheses(analysis, "N", "mean", [](const Sum& add) {
    return Norm{.centres = true, .add_values = add};
  });
  hypotheses.insert(hypotheses.end(), of_both.begin(), of_both.end());
  hypotheses.insert(hypotheses.end(), of_mean.begin(), of_mean.end());
  const int64_t size = analysis.outputs[0].right.dim(-1);
  for (const int64_t length : padded_lengths(size)) {
    const std::string words = fmt::format("the zeros that pad N from {} to {}", size, length);
    hypotheses.push_back({{"padding counted", words + " are centred, and counted in the variance"},
                          {.formula = Norm{.centres = true, .padding = length - size}}});
    hypotheses.push_back({{"padding counted", words + " are counted in the variance's divisor"},
                          {.formula = Norm{.centres = true, .extra_divisor = length - size}}});
  }
  return hypotheses;
}

// E[x²] - E[x]² errs by a few roundings of the mean's square. A row is then right but for its
// factor, or NaN if the difference came out negative.
Explanation cancelled_variance(Analysis& analysis) {
  constexpr double kRoundings = 64;
  const Sample& sample = analysis.sample;
  const Output& output = sample.outputs[0];
  const int64_t size = output.right.dim(-1);
  const std::vector<double> x = sample.inputs.tensors.at("x").values();
  const std::vector<double> bias = sample.inputs.tensors.at("bias").values();
  const double eps = sample.inputs.scalars.at("eps");
  if (output.wrong.empty() || size < 8) return std::nullopt;

  Array predicted = output.right;
  double worst = 0;
  for (int64_t row = 0; row < predicted.lines(); ++row) {
    double mean = 0;
    double variance = eps;
    double along = 0;
    double norm = 0;
    for (int64_t k = 0; k < size; ++k) mean += x[row * size + k] / size;
    for (int64_t k = 0; k < size; ++k) {
      const double y = predicted.line(row)[k].value - bias[k];
      variance += std::pow(x[row * size + k] - mean, 2) / size;
      along += y * (output.got[row * size + k] - bias[k]);
      norm += y * y;
    }
    const double factor = along / norm;
    const double error =
        std::isnan(factor) ? variance : std::abs(1 / factor / factor - 1) * variance;
    const double ratio = mean * mean / variance;
    const bool fits = ratio > 256 && error <= kRoundings * reference::kUnitRoundoff * mean * mean;
    if (!fits) return std::nullopt;
    worst = std::max(worst, ratio);
    for (int64_t k = 0; k < size; ++k) {
      Tracked& y = predicted.line(row)[k];
      const double slack = std::abs(factor * (y.value - bias[k])) * output.format.ulp(1) / 4;
      y = {factor * (y.value - bias[k]) + bias[k], std::abs(factor) * y.radius + slack,
           factor * factor * y.variance + slack * slack};
    }
  }
  // If the mean is not the trouble, centring the rows first is no cure.
  Inputs centred = analysis.inputs;
  const HostTensor& given = analysis.inputs.tensors.at("x");
  centred.tensors["x"] = HostTensor::generate(given.dtype, given.shape, [&](int64_t i, int64_t k) {
    return given.at(i * size + k) - given.at(i * size);
  });
  if (const std::optional<Tensors> got = analysis.call(centred, analysis.evidence.c.layout)) {
    const std::optional<Arrays> right = analysis.predict(centred, {});
    if (!right || !analysis.compare(*got, *right)[0].wrong.empty()) return std::nullopt;
  }
  if (!predicts(sample.outputs, {predicted})) return std::nullopt;
  return Cause{"cancellation",
               fmt::format("the variance is taken as E[x²] - E[x]², which loses about {:.0f} bits "
                           "where the mean is {:.3g} times the deviation",
                           std::log2(worst), std::sqrt(worst))};
}

const bool kRmsNorm = register_mistakes({"rms_norm"}, {norm_mistakes});
const bool kLayerNorm = register_mistakes({"layer_norm"}, {norm_mistakes, cancelled_variance});

}  // namespace
}  // namespace guardbit::harness::causes
