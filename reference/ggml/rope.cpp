#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/ggml/ops.h"

namespace guardbit::reference::ggml {
namespace {

// base^(-2i / n_dims), for each pair i.
Array frequencies(const Array& like, const Rotation& how) {
  Evaluator& evaluator = *like.evaluator;
  Array all(&evaluator, {how.n_dims / 2});
  const Array ratio = pow(how.freq_base, constant(like, -2.0 / how.n_dims));
  for (int64_t i = 0; i < all.size(); ++i) {
    if (!evaluator.contract().allows(kFrequencyRatio)) {
      all.data[i] = pow(how.freq_base, constant(like, -2.0 * i / how.n_dims)).data[0];
      continue;
    }
    Tracked& power = all.data[i] = pow(ratio, i).data[0];
    if (i < 2 || evaluator.witness()) continue;
    const double rounding = kUnitRoundoff * power.value;
    power.radius += (i - 1) * rounding;
    power.variance += (i - 1) * rounding * rounding / 4;
  }
  return all;
}

// YaRN keeps the frequencies that turn often within the original context, scales the slow ones,
// and blends the two in between. This is the share that each pair keeps.
Array unscaled_shares(const Array& like, const Rotation& how) {
  const auto pair_that_turns = [&](double times) {
    return how.n_dims * std::log(how.n_ctx_orig / (2 * std::numbers::pi * times)) /
           (2 * std::log(how.freq_base));
  };
  const double low = std::max(std::floor(pair_that_turns(how.beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_that_turns(how.beta_slow)), how.n_dims - 1.0);
  Array ramp(like.evaluator, {how.n_dims / 2});
  for (int64_t i = 0; i < ramp.size(); ++i)
    ramp.data[i] =
        constant(like, std::clamp((i - low) / std::max(high - low, 0.001), 0.0, 1.0)).data[0];
  return (constant(like, 1) - ramp) * constant(like, how.ext_factor);
}

}  // namespace

Array rope(const Array& x, const Array& positions, const std::optional<Array>& factors,
           const Rotation& how) {
  const int64_t pairs = how.n_dims / 2;
  if (pairs < 1 || how.n_dims % 2 != 0 || how.n_dims > x.dim(-1) || x.dim(-1) % 2 != 0)
    throw std::invalid_argument("n_dims and D must be even, and n_dims from 2 to D");
  const bool has_frequencies = how.freq_base > 1 && how.freq_scale > 0;
  if ((factors && factors->size() < pairs) || !has_frequencies)
    throw std::invalid_argument(
        "it needs a factor for each pair, freq_base > 1 and freq_scale > 0");
  Array unscaled = reshape(positions, {x.dim(0), 1, 1, 1}) * frequencies(x, how);
  if (factors) unscaled = std::move(unscaled) / slice(*factors, 0, 0, pairs);
  Array angles = unscaled * constant(x, how.freq_scale);
  Array length = constant(x, how.attn_factor);
  if (how.ext_factor != 0) {
    // Both terms have the error of `unscaled`, so it is factored out.
    const Array kept = unscaled_shares(x, how);
    angles =
        in_any_order(unscaled * (constant(x, how.freq_scale) * (constant(x, 1) - kept) + kept));
    length = length * (constant(x, 1) + constant(x, 0.1) * log(constant(x, 1 / how.freq_scale)));
  }
  const Array cosines = cos(angles) * length;
  const Array sines = sin(angles) * length;

  const int64_t step = how.neox ? 1 : 2;
  const int64_t apart = how.neox ? pairs : 1;
  const Array a = slice(x, -1, 0, step * pairs, step);
  const Array b = slice(x, -1, apart, how.n_dims, step);
  const Array first = a * cosines - b * sines;
  const Array second = a * sines + b * cosines;
  Array out = x;
  for (int64_t line = 0; line < out.lines(); ++line) {
    for (int64_t i = 0; i < pairs; ++i) {
      out.line(line)[step * i] = first.line(line)[i];
      out.line(line)[step * i + apart] = second.line(line)[i];
    }
  }
  return out;
}

}  // namespace guardbit::reference::ggml
