#include "harness/causes/exponentials.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

namespace guardbit::harness::causes {
namespace {

// In float32, exp is finite and not 0 between these. Long sums overflow a little sooner.
constexpr double kSurelyOverflows = 89;
constexpr double kMayOverflow = 77;
constexpr double kMayUnderflow = -87;

std::vector<bool> ruined_lines(const Output& output, const std::vector<double>& got, size_t lines) {
  std::vector<bool> ruined(lines);
  for (int64_t i = 0; i < output.size(); ++i) {
    if (!std::isfinite(got[i]) && std::isfinite(output.right.data[i].value))
      ruined[output.line_of(i)] = true;
  }
  return ruined;
}

}  // namespace

Array line_maxima(const Array& x) {
  Array top = slice(x, -1, 0, 1);
  for (int64_t i = 0; i < x.lines(); ++i)
    top.data[i] = {std::ranges::max(x.line(i), {}, &Tracked::value).value};
  return top;
}

Explanation test_exponentials(Analysis& analysis, size_t output, const Formula& logits,
                              const std::string& argument) {
  const std::optional<Arrays> all =
      analysis.failed("range")
          ? analysis.predict(analysis.inputs, {.formula = logits, .witness = 2})
          : std::nullopt;
  if (!all) return std::nullopt;
  const std::vector<Tracked> tops = line_maxima((*all)[0]).data;
  const Output& seen = analysis.outputs[output];
  const std::vector<bool> ruined = ruined_lines(seen, seen.got, tops.size());
  std::vector<double> bad;
  std::vector<double> good;
  for (size_t i = 0; i < tops.size(); ++i) {
    if (std::isfinite(tops[i].value)) (ruined[i] ? bad : good).push_back(tops[i].value);
  }
  if (bad.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(bad);
  const double least_good = good.empty() ? reference::kInfinity : std::ranges::min(good);
  const double most_good = good.empty() ? -reference::kInfinity : std::ranges::max(good);
  const auto is_extreme = [](double top) { return top > kMayOverflow || top < kMayUnderflow; };
  const bool overflows =
      most > kMayOverflow && std::ranges::all_of(bad, is_extreme) && most_good < kSurelyOverflows;
  const bool underflows = most < least_good && most < std::max(0.0, most_good) + kMayUnderflow;
  // Logits that float16 cannot hold may have overflowed before they reached exp.
  const bool may_be_stored = least > reference::kFloat16.max() / 2;
  if (may_be_stored || (!overflows && !underflows)) return std::nullopt;

  Inputs smaller = analysis.inputs;
  const double largest = std::max({-least, most, most_good});
  const double factor = reference::pow2(3 - reference::exponent_of(largest));
  change_values(smaller.tensors.at(argument), [factor](double x) { return x * factor; });
  if (analysis.evidence.call_again) {
    const std::optional<Tensors> got = analysis.call(smaller, analysis.evidence.c.layout);
    if (!got ||
        std::ranges::count(ruined_lines(seen, (*got)[output].values(), tops.size()), true) > 0)
      return std::nullopt;
  }
  if (overflows) {
    return Cause{"overflow", fmt::format("exp is taken without subtracting the maximum: a logit "
                                         "reaches {:.3g}, and float32's exp overflows past 88.7",
                                         most)};
  }
  return Cause{"underflow", fmt::format("what is subtracted before exp is not the row's maximum: "
                                        "where that is {:.3g} or less, every exp underflows to 0",
                                        most)};
}

}  // namespace guardbit::harness::causes
