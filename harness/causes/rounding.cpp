// Values that are right until they are rounded, by some other rule than to nearest even.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"
#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

using reference::kBFloat16;
using reference::kFloat16;
using reference::kFloat32;

constexpr int64_t kFewestValues = 3;

struct Rule {
  Cause cause;
  std::function<double(double)> round;
  /// The format that it rounds to first. Other rules say nothing of values that overflow.
  std::optional<Format> detour = std::nullopt;
};

std::vector<Rule> rules_for(const Format& format) {
  const auto by_steps = [format](double (*to_whole)(double)) {
    return [=](double x) { return to_whole(x / format.ulp(x)) * format.ulp(x); };
  };
  const auto ties = [&](const char* words, double (*to_whole)(double)) {
    return Rule{{"tie rule", fmt::format("ties are rounded {}, not to even", words)},
                by_steps(to_whole)};
  };
  std::vector<Rule> rules{
      {{"truncation", fmt::format("the result is truncated to {}, not rounded", format.name)},
       by_steps([](double x) { return std::trunc(x); })},
      {{"truncation", fmt::format("the result is rounded down to {}, not to nearest", format.name)},
       by_steps([](double x) { return std::floor(x); })},
      ties("away from zero", [](double x) { return std::round(x); }),
      ties("toward zero", [](double x) { return std::copysign(std::ceil(std::abs(x) - 0.5), x); }),
      ties("up", [](double x) { return std::floor(x + 0.5); }),
      ties("down", [](double x) { return std::ceil(x - 0.5); }),
      {{"underflow",
        fmt::format("results below {:.2g}, which are subnormal in {}, are flushed to 0",
                    format.min_normal(), format.name)},
       [format](double x) { return std::abs(x) < format.min_normal() ? 0 : format.round(x); }}};
  rules.push_back({rules.back().cause, [format](double x) {
                     return std::abs(format.round(x)) < format.min_normal() ? 0 : format.round(x);
                   }});
  for (const Format& first : {kFloat32, kFloat16, kBFloat16}) {
    if (first == format) continue;
    const Cause cause =
        first.precision > format.precision
            ? Cause{"double rounding", fmt::format("the result is rounded twice: to {}, then to {}",
                                                   first.name, format.name)}
            : Cause{"narrow intermediate",
                    fmt::format("the result passes through {}, so only {} bits survive", first.name,
                                first.precision)};
    rules.push_back({cause, [=](double x) { return format.round(first.round(x)); }, first});
  }
  return rules;
}

// How a rule fares on one output, whose values before the last rounding are `exact`.
struct Tally {
  int64_t broken = 0;
  int64_t count = 0;
  std::vector<double> telling;  // The outputs that it gives and the right rounding cannot.
  double largest_telling = 0;

  Tally(const Rule& rule, const Output& output, const Array& exact) {
    const Format& format = output.format;
    for (int64_t i = 0; i < output.size(); ++i) {
      const Tracked& x = exact.data[i];
      const double got = output.got[i];
      const double size = std::abs(x.value);
      if (!std::isfinite(size) || (format.may_flush && size < format.min_normal()) ||
          (size > format.max() && (!rule.detour || !format.has_infinity)))
        continue;
      ++count;
      const bool obeys =
          rule.round(x.value - allowance(x)) <= got && got <= rule.round(x.value + allowance(x));
      if (!obeys) {
        ++broken;
      } else if (!agrees(got, x, format)) {
        telling.push_back(std::isfinite(got) && got != 0 ? got : x.value);
        largest_telling = std::max(largest_telling, size);
      }
    }
  }

  // A value that lies at a boundary may have been rounded to float32 across it.
  bool fits() const {
    const int64_t values = count_distinct(telling);
    return values >= kFewestValues && broken <= values / 50 && count >= 4 * kFewestValues;
  }
};

// A detour that changes no value within float16's range costs range, and not precision.
Cause with_range(const Rule& rule, const Tally& tally, const Array& exact) {
  const auto has_few_bits = [](const Tracked& x) {
    return !std::isfinite(x.value) || reference::kTensorFloat32.round_precision(x.value) == x.value;
  };
  if (rule.detour != kFloat16 || !std::ranges::all_of(exact.data, has_few_bits)) return rule.cause;
  if (tally.largest_telling < kFloat16.min_normal())
    return {"underflow", "the values pass through float16, which loses those below 6.1e-05"};
  return {"overflow", "the values pass through float16, whose largest is 65504"};
}

// Values that are clamped, or made infinite, before the format's range ends or after it.
Explanation match_range_end(const Output& output, const Array& exact) {
  const Format& format = output.format;
  if (std::ssize(output.wrong) < kFewestValues) return std::nullopt;
  const double end = std::abs(output.got[output.wrong[0]]);
  const auto is_past_end = [&](int64_t i) {
    const double size = std::abs(exact.data[i].value);
    return std::abs(output.got[i]) == end &&
           (std::isinf(end) ? size > format.max() : size > end && format.round(size) > end);
  };
  const auto is_finite = [&](int64_t i) { return std::isfinite(exact.data[i].value); };
  if (end < format.max() / 2 || !std::ranges::all_of(output.wrong, is_past_end) ||
      std::ranges::none_of(
          output.wrong,
          [&](int64_t i) {
            return is_finite(i) && (std::isinf(end) || std::abs(exact.data[i].value) > 1.5 * end);
          }))
    return std::nullopt;
  return Cause{"overflow",
               std::isinf(end)
                   ? fmt::format("results that round down to {}, the largest {}, become infinite",
                                 format.max(), format.name)
                   : fmt::format("results past {} are clamped to it", end)};
}

Explanation match_rules(const Analysis& analysis, const Arrays& exact) {
  Explanation found;
  for (size_t n = 0; n < exact.size(); ++n) {
    const Output& output = analysis.sample.outputs[n];
    if (!is_floating(analysis.evidence.oracle.dtype(n))) continue;
    const size_t wrong = output.wrong.size();
    bool explained = wrong == 0;
    for (const Rule& rule : rules_for(output.format)) {
      const Tally tally(rule, output, exact[n]);
      // Logarithms that all move by half an ulp, as those of one row may, look truncated.
      const bool may_be_shift = analysis.has_point("logarithm") && output.right.lines() < 6;
      if (may_be_shift || !tally.fits() || 2 * tally.telling.size() < wrong) continue;
      explained = true;
      const Cause cause = with_range(rule, tally, exact[n]);
      if (found && found->kind != cause.kind) return undecided(*found, cause);
      if (!found) found = cause;
    }
    if (!explained) return std::nullopt;
  }
  return found;
}

}  // namespace

Explanation test_last_rounding(Analysis& analysis) {
  const Inputs& inputs = analysis.sample.inputs;
  // A constant row can make the result a copy of another argument, which may be what was rounded.
  const Names floating = analysis.floating_arguments();
  if (floating.size() > 1 &&
      count_distinct(analysis.worst.inputs.tensors.at(floating[0]).values()) == 1)
    return std::nullopt;
  const std::optional<Arrays> strict =
      analysis.predict(inputs, {.contract = analysis.strict_contract()});
  if (Explanation cause = strict ? match_rules(analysis, *strict) : std::nullopt) return cause;
  if (Explanation cause =
          strict ? match_range_end(analysis.sample.outputs[0], (*strict)[0]) : std::nullopt)
    return cause;
  if (analysis.contract.working.precision >= kFloat32.precision) return std::nullopt;

  // The kernel may also take the roundings that the contract allows, as witness 0 does.
  std::optional<Arrays> rounded = analysis.predict(inputs, {.witness = 0});
  if (!strict || !rounded || analysis.evidence.oracle.is_exact()) return std::nullopt;
  for (size_t n = 0; n < rounded->size(); ++n) {
    for (int64_t i = 0; i < (*rounded)[n].size(); ++i) {
      const Tracked& x = (*strict)[n].data[i];
      Tracked& y = (*rounded)[n].data[i];
      y = {y.value, x.radius, x.variance};
    }
  }
  return match_rules(analysis, *rounded);
}

// Truncating a step shrinks it by half an ulp on average, and so all that is in proportion to it.
// Unlike a constant factor, it also adds noise, though no more than the contract allows.
Explanation test_inner_truncation(Analysis& analysis) {
  constexpr int64_t kManyValues = 200;
  const Format& working = analysis.contract.working;
  if (!analysis.failed("bias") || analysis.failed("range") ||
      working.precision >= kFloat32.precision)
    return std::nullopt;
  const Output& output = analysis.sample.outputs[0];
  const std::optional<Arrays> strict =
      analysis.predict(analysis.sample.inputs, {.contract = analysis.strict_contract()});
  if (!strict || count_distinct(output.got) < kManyValues) return std::nullopt;

  double along = 0;
  double norm = 0;
  int64_t negative = 0;
  for (int64_t i = 0; i < output.size(); ++i) {
    const Tracked& x = output.right.data[i];
    if (!std::isfinite(x.value)) continue;
    const double sigma = deviation(x, output.format);
    along += output.got[i] * x.value / sigma / sigma;
    norm += x.value * x.value / sigma / sigma;
    negative += x.value < 0 ? 1 : 0;
  }
  const double factor = along / norm;
  // Over a binade, half an ulp is 0.72 × 2^-precision of the value.
  const double steps = (1 - factor) / (0.72 * reference::pow2(-working.precision));
  const bool few_steps = steps > 0.75 && steps < 3.5;
  // Sums of one sign shrink for other reasons too.
  if (!few_steps || std::abs(steps - std::round(steps)) > 0.25 || 4 * negative < output.size() ||
      4 * negative > 3 * output.size())
    return std::nullopt;

  double allowed = 0;
  int64_t unexplained = 0;
  for (int64_t i = 0; i < output.size(); ++i) {
    const Tracked& x = output.right.data[i];
    if (!std::isfinite(x.value)) continue;
    allowed += std::pow((output.got[i] - factor * x.value) / deviation(x, output.format), 2);
    Tracked scaled = (*strict)[0].data[i];
    scaled.value *= factor;
    unexplained += agrees(output.got[i], scaled, output.format) ? 0 : 1;
  }
  const bool may_round = std::ranges::any_of(output.right.data, [&](const Tracked& x) {
    return x.variance > 64 * (*strict)[0].data[&x - output.right.data.data()].variance;
  });
  if (!may_round || allowed > 1.5 * output.size() || 8 * unexplained < output.size())
    return std::nullopt;
  return Cause{
      "truncation",
      fmt::format("a step is truncated to {}, not rounded: the results are {:.2g}% too "
                  "small on average, the loss of {}",
                  working.name, 100 * (1 - factor), counted(std::llround(steps), "truncation"))};
}

}  // namespace guardbit::harness::causes
