// Known slips in softmax and log_softmax.
#include <algorithm>
#include <cmath>
#include <format>

#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

Array maxima(const Array& x) {
  Array top = slice(x, -1, 0, 1);
  for (int64_t i = 0; i < x.lines(); ++i)
    top.data[i] = {std::ranges::max(x.line(i), {}, &Tracked::value).value};
  return top;
}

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

Suspects softmax_slips(const Inquiry& inquiry) {
  const auto with_sum = [logarithm = inquiry.op.name == "log_softmax"](const Sum& add) -> Formula {
    return [=](const Operands& in) {
      const Array x = in_any_base(in["x"]);
      const Array shifted = x - maxima(x);
      const Array weights = exp(shifted);
      return Arrays{logarithm ? shifted - log(add(weights)) : weights / add(weights)};
    };
  };
  Suspects suspects = sum_suspects(inquiry, "N", "sum of exponentials", with_sum);
  for (int64_t tile = 16; tile < std::min<int64_t>(inquiry.outputs[0].right.dim(-1), 4097);
       tile *= 2) {
    suspects.push_back({{"formula", std::format("the running sum is not rescaled when a later tile "
                                                "of {} raises the maximum",
                                                tile)},
                        {.formula = with_sum(never_rescaled(tile))}});
  }
  return suspects;
}

Verdict logarithm_of_zero(Inquiry& inquiry) {
  for (const Format& format : {reference::kFloat32, inquiry.contract.working}) {
    const double lowest = std::log(format.min_normal());
    const Output& output = inquiry.outputs[0];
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
    if (!lost.empty() && std::ranges::all_of(lost, is_alone) && inquiry.all_wrong(is_tiny)) {
      return Cause{"underflow",
                   std::format("the logarithm is taken of a probability that has underflowed: only "
                               "results below {:.0f} are wrong, and some are -inf",
                               lowest)};
    }
  }
  return std::nullopt;
}

const bool kSoftmax = register_slips({"softmax"}, {softmax_slips});
const bool kLogSoftmax = register_slips({"log_softmax"}, {softmax_slips, logarithm_of_zero});

}  // namespace
}  // namespace guardbit::harness::causes
