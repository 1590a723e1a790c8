#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {
namespace {

Tensor mean_of(const Switches& has, In x, DType working) {
  const int64_t count = has["divided_by_padded_width"] ? padded(x, 128, 0).size(-1) : x.size(-1);
  return row_sum(has, x, working) / count;
}

// The mean and the variance by Welford's update, a tile at a time.
Pair welford(const Switches& has, In x) {
  Tensor mean = x.new_zeros({x.size(0), 1});
  Tensor squares = mean;
  double count = 0;
  for (In tile : x.split(std::max<int64_t>(16, x.size(-1) / 16), -1)) {
    const double size = tile.size(-1);
    const Tensor own = tile.mean(-1, /*keepdim=*/true);
    const Tensor step = own - mean;
    squares = squares + (tile - own).square().sum(-1, /*keepdim=*/true);
    if (!has["tiles_merged_without_their_means"])
      squares = squares + step.square() * (count * size / (count + size));
    mean = mean + step * (size / (count += size));
  }
  return {mean, squares / count};
}

Tensor inverse_root(const Switches& has, In mean_square, double eps, DType working) {
  if (has["eps_ignored"]) eps = 0;
  if (has["eps_fixed"]) eps = 1e-5;
  if (has["eps_outside_root"]) return (mean_square.sqrt() + eps).reciprocal();
  if (has["eps_as_floor"]) return mean_square.clamp_min(eps).rsqrt();
  const Tensor scale = (mean_square + eps).rsqrt();
  if (has["root_to_12_bits"]) return truncated(scale, 12);
  return rounded_if(has["scale_in_16_bits"], scale, working);
}

Tensor squares_of(const Switches& has, In x, DType working) {
  const Tensor squares = x.square();
  if (has["squares_overflow"] && working == at::kHalf)
    return squares.masked_fill(squares >= 65520, kInfinity);
  return stored_if(has["squares_in_16_bits"], squares, working);
}

Tensor weight_of(const Switches& has, In weight) {
  Tensor w = rounded_if(has["weight_in_bf16"], widened(has, weight), at::kBFloat16);
  if (has["one_plus_weight"]) return 1 + w;
  if (has["weight_repeats_after_4096"] && w.size(0) > 4096)
    return w.slice(0, 0, 4096).repeat(w.size(0) / 4096 + 1).slice(0, 0, w.size(0));
  return w;
}

Tensor rms_norm(const Switches& has, In input, In weight, double eps) {
  const DType dtype = input.scalar_type();
  Tensor x = widened(has, input);
  if (has["mean_subtracted"]) x = x - x.mean(-1, /*keepdim=*/true);
  const Tensor scale =
      inverse_root(has, mean_of(has, squares_of(has, x, dtype), dtype), eps, dtype);
  const Tensor w = weight_of(has, weight);
  if (has["weight_first"]) return store(has, x * w * scale, dtype);
  if (has["weighted_before_scaling_in_16_bits"])
    return store(has, stored_if(true, x * w, dtype) * scale, dtype);
  return store(has, rounded_if(has["rounded"], x * scale, dtype) * w, dtype);
}

Tensor layer_norm(const Switches& has, In input, In weight, In bias, double eps) {
  const DType dtype = input.scalar_type();
  const Tensor x = widened(has, input);
  const int64_t width = x.size(-1);
  Tensor mean = rounded_if(has["mean_in_16_bits"], mean_of(has, x, dtype), dtype);
  const Tensor centred = (has["padding_in_variance"] ? padded(x, 128, 0) : x) - mean;
  Tensor variance = row_sum(has, squares_of(has, centred, dtype), dtype) / width;
  if (has["welford"] || has["tiles_merged_without_their_means"])
    std::tie(mean, variance) = welford(has, x);
  if (has["one_pass_variance"])
    variance = (mean_of(has, x.square(), dtype) - mean.square()).clamp_min(0);
  if (has["unbiased_variance"] && width > 1) variance = variance * (width / (width - 1.0));

  const Tensor scale = inverse_root(has, variance, eps, dtype);
  const Tensor normalised = rounded_if(has["rounded"], (x - mean) * scale, dtype);
  const Tensor w = weight_of(has, weight);
  const Tensor b = widened(has, bias) * (has["bias_ignored"] ? 0 : 1);
  if (has["bias_before_weight"]) return store(has, (normalised + b) * w, dtype);
  if (has["weight_and_bias_swapped"]) return store(has, normalised * b + w, dtype);
  return store(has, rounded_if(has["weighted_in_16_bits"], normalised * w, dtype) + b, dtype);
}

const bool kRmsNorm = plant({
    .op = "rms_norm",
    .signature = "(Tensor x, Tensor weight, float eps) -> Tensor",
    .kernel = boxed(rms_norm),
    .sound = {{"rounded", "split", "reversed"}, {"weight_first", "float64"}},
    .faults = {{"eps_ignored", {"argument ignored"}},
               {"eps_ignored", {"argument ignored"}, kOneRow},
               {"eps_fixed", {"argument ignored"}},
               {"eps_outside_root", {"formula"}},
               {"eps_outside_root", {"formula"}, kFrom128Rows},
               {"eps_as_floor", {"formula"}},
               {"squares_in_16_bits", {"narrow intermediate", "overflow", "underflow"}},
               {"squares_overflow", {"overflow"}, kWide},
               {"weighted_before_scaling_in_16_bits",
                {"narrow intermediate", "overflow", "underflow"}},
               {"scale_in_16_bits", {"narrow intermediate"}},
               {"root_to_12_bits", {"narrow intermediate", "truncation"}},
               {"running_sum_in_16_bits", {"narrow accumulator"}},
               {"divided_by_padded_width", {"padding counted", "scale"}},
               {"tail_dropped", {"dropped tail"}},
               {"mean_subtracted", {"formula"}},
               {"one_plus_weight", {"formula"}},
               {"weight_in_bf16", {"narrow operand"}},
               {"weight_repeats_after_4096", {"argument misread"}},
               {"truncating_store", {"truncation"}},
               {"row_stride_ignored", {"layout"}},
               {"last_strides_ignored", {"layout"}},
               {"in_place"}},
});

const bool kLayerNorm = plant({
    .op = "layer_norm",
    .signature = "(Tensor x, Tensor weight, Tensor bias, float eps) -> Tensor",
    .kernel = boxed(layer_norm),
    .sound = {{"welford"}, {"rounded", "split", "reversed"}, {"float64"}},
    .faults = {{"one_pass_variance", {"cancellation"}},
               {"one_pass_variance", {"cancellation"}, kBFloat16},
               {"one_pass_variance", {"cancellation"}, kWide},
               {"one_pass_variance", {"cancellation"}, kNarrow},
               {"unbiased_variance", {"formula"}},
               {"unbiased_variance", {"formula"}, kWide},
               {"tiles_merged_without_their_means", {"formula"}},
               {"padding_in_variance", {"padding counted"}},
               {"mean_in_16_bits", {"narrow intermediate"}},
               {"weighted_in_16_bits", {"narrow intermediate"}},
               {"squares_overflow", {"overflow"}, kWholeTiles},
               {"eps_fixed", {"argument ignored"}},
               {"bias_ignored", {"argument ignored"}},
               {"bias_before_weight", {"formula"}},
               {"weight_and_bias_swapped", {"argument misread"}},
               {"pointer_aligned_down", {"layout"}},
               {"unwritten_past_1024_rows", {"unwritten"}}},
});

}  // namespace
}  // namespace guardbit::audit
