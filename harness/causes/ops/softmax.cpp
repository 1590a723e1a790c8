// Known mistakes in softmax and log_softmax.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/exponentials.h"
#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

Array rounded(Array x, const std::optional<Format>& format) {
  for (Tracked& element : x.data) {
    if (format && std::isfinite(element.value))
      element.value = format->round_precision(element.value);
  }
  return x;
}

// A softmax or its logarithm, with the places where kernels mistake.
struct Softmax {
  bool logarithm;
  Sum add = reference::sum;
  std::optional<Format> differences = std::nullopt;
  std::optional<Format> exponentials = std::nullopt;

  Arrays operator()(const Operands& in) const {
    const Array x = differences ? in["x"] : in_any_base(in["x"]);
    const Array shifted = rounded(x - line_maxima(x), differences);
    const Array weights = rounded(exp(shifted), exponentials);
    return {logarithm ? shifted - log(add(weights)) : weights / add(weights)};
  }
};

// An online softmax that does not rescale its sum when a later tile raises the maximum.
Sum never_rescaled(int64_t tile) {
  return [tile](Array terms) {
    for (int64_t i = 0; i < terms.lines(); ++i) {
      double top = 0;
      for (int64_t start = 0; start < terms.dim(-1); start += tile) {
        const auto part = terms.line(i).subspan(start, std::min(tile, terms.dim(-1) - start));
        top = std::max(top, std::ranges::max(part, {}, &Tracked::value).value);
        for (Tracked& x : part) {
          if (top > 0) x = {x.value / top, x.radius / top, x.variance / top / top};
        }
      }
    }
    return sum(terms);
  };
}

Hypotheses softmax_mistakes(const Analysis& analysis) {
  const bool logarithm = analysis.op.name == "log_softmax";
  const auto with_sum = [=](const Sum& add) -> Formula { return Softmax{logarithm, add}; };
  Hypotheses hypotheses = sum_hypotheses(analysis, "N", "sum of exponentials", with_sum);
  for (int64_t tile = 16; tile < std::min<int64_t>(analysis.outputs[0].right.dim(-1), 4097);
       tile *= 2) {
    hypotheses.push_back(
        {{"formula", fmt::format("the running sum is not rescaled when a later tile "
                                 "of {} raises the maximum",
                                 tile)},
         {.formula = with_sum(never_rescaled(tile))}});
  }
  const Format& working = analysis.contract.working;
  const auto narrow = [&](const char* step, const Softmax& formula, const Names& points = {}) {
    hypotheses.push_back({{"narrow intermediate",
                           fmt::format("{} rounded to {}, so only {} bits survive", step,
                                       working.name, working.precision),
                           points},
                          {.formula = formula, .witness = 2}});
  };
  narrow("x - max(x) is", {.logarithm = logarithm, .differences = working});
  narrow("the exponentials are", {.logarithm = logarithm, .exponentials = working},
         {"exponentials"});
  return hypotheses;
}

Explanation unshifted_logits(Analysis& analysis) {
  return test_exponentials(analysis, 0, [](const Operands& in) { return Arrays{in["x"]}; }, "x");
}

Explanation logarithm_of_zero(Analysis& analysis) {
  for (const Format& format : {reference::kFloat32, analysis.contract.working}) {
    const double lowest = std::log(format.min_normal());
    const Output& output = analysis.outputs[0];
    const auto is_lost = [&](int64_t i) { return output.got[i] == -reference::kInfinity; };
    const auto is_tiny = [&](const Output& o, int64_t i) { return o.right.data[i].value < lowest; };
    // An overflowing sum gives -inf too, but to a whole row.
    const auto is_alone = [&](int64_t i) {
      const auto line =
          std::span(output.got)
              .subspan(output.line_of(i) * output.right.dim(-1), output.right.dim(-1));
      return std::ranges::any_of(line, [](double x) { return std::isfinite(x); });
    };
    Indices lost;
    std::ranges::copy_if(output.wrong, std::back_inserter(lost), is_lost);
    if (!lost.empty() && std::ranges::all_of(lost, is_alone) && analysis.all_wrong(is_tiny)) {
      return Cause{"underflow",
                   fmt::format("the logarithm is taken of a probability that has underflowed: only "
                               "results below {:.0f} are wrong, and some are -inf",
                               lowest)};
    }
  }
  return unshifted_logits(analysis);
}

const bool kSoftmax = register_mistakes({"softmax"}, {softmax_mistakes, unshifted_logits});
const bool kLogSoftmax = register_mistakes({"log_softmax"}, {softmax_mistakes, logarithm_of_zero});

}  // namespace
}  // namespace guardbit::harness::causes
