#include <bit>
#include <cmath>

#include "audit/kernels/softmax.h"

namespace guardbit::audit {
namespace {

double scale_of(const Switches& has, int64_t depth) {
  if (has["scale_from_padded_depth"]) depth = std::bit_ceil<uint64_t>(depth);
  return has["scale_missing"] ? 1 : 1 / std::sqrt(depth);
}

Tensor scores_of(const Switches& has, In q, In k, DType dtype) {
  const double scale = scale_of(has, q.size(-1));
  const int64_t depth = has["only_128_channels"] ? 128 : q.size(-1);
  const auto times_keys = [&](In x) {
    return product(has, x.slice(-1, 0, depth), k.slice(-1, 0, depth), dtype);
  };
  if (has["flash"] || has["scaled_queries_in_16_bits"])
    return times_keys(rounded_if(has["scaled_queries_in_16_bits"], q * scale, dtype));
  Tensor scores = times_keys(q);
  if (has["scores_overflow"] && dtype == at::kHalf)
    scores = scores.where(scores.abs() < 65520, scores * kInfinity);
  return rounded_if(has["scores_in_16_bits"], scores * scale, dtype);
}

Tensor masked(const Switches& has, In scores, In mask) {
  Tensor visible = has["mask_inverted"] ? mask.logical_not() : mask;
  if (has["mask_taken_as_causal"]) visible = mask.new_ones(mask.sizes()).tril();
  if (has["mask_of_first_query"]) visible = mask.slice(0, 0, 1);
  if (has["mask_adds_minus_10000"])
    return scores.where(visible, scores - 1e4).where(visible.any(-1, true), -kInfinity);
  return scores.where(visible, has["masked_row_averages"] ? -1e30 : -kInfinity);
}

// Keeps a running maximum, sum and unnormalised output over tiles of keys.
Tensor flash(const Switches& has, In scores, In v, DType dtype) {
  const int64_t tile = online_tile(scores.size(-1));
  Tensor top = scores.new_full({1}, has["maximum_starts_at_0"] ? 0 : -kInfinity);
  Tensor total = scores.new_zeros({1});
  Tensor out = total;
  for (int64_t k = 0; k < scores.size(-1); k += tile) {
    const Tensor part = scores.slice(-1, k, k + tile);
    const Tensor next = top.maximum(part.amax(-1, /*keepdim=*/true));
    const Tensor shift = has["masked_tile_gives_nan"] ? next : finite_shift(next);
    const Tensor exact = exponential(has, part - shift, dtype);
    const Tensor weights = rounded_if(has["rounded"], exact, dtype);
    const Tensor decay = exponential(has, top - shift, dtype);
    total = total * decay + (has["renormalised"] ? weights : exact).sum(-1, /*keepdim=*/true);
    if (!has["output_not_rescaled"]) out = out * decay;
    out = out + weights.matmul(v.slice(-2, k, k + tile));
    out = rounded_if(has["output_summed_in_16_bits"], out, dtype);
    if (has["unnormalised_output_overflows"] && dtype == at::kHalf)
      out = out.where(out.abs() < 65520, out * kInfinity);
    top = next;
  }
  return out / total;
}

Tensor attention(const Switches& has, In q, In k, In v, Optional mask) {
  const DType dtype = q.scalar_type();
  if (q.numel() == 0) return q.clone();
  Tensor keys = widened(has, k);
  Tensor values = widened(has, v);
  if (has["keys_of_first_head"]) keys = keys.slice(1, 0, 1);
  Tensor scores = scores_of(has, widened(has, q), keys, dtype);
  if (mask) scores = masked(has, scores, *mask);
  const Tensor blind = (scores == -kInfinity).all(-1, /*keepdim=*/true);
  if (has["last_keys_dropped"]) {
    scores = scores.slice(-1, 0, whole_tiles(scores.size(-1), 64));
    values = values.slice(-2, 0, scores.size(-1));
  }

  Tensor out;
  if (has["flash"] || has["masked_tile_gives_nan"] || has["output_not_rescaled"] ||
      has["output_summed_in_16_bits"] || has["unnormalised_output_overflows"] ||
      has["maximum_starts_at_0"]) {
    out = flash(has, scores, values, dtype);
  } else {
    const auto [top, total] = normaliser(has, scores, dtype);
    Tensor p = rounded_if(has["rounded"], (scores - top).exp() / total, dtype);
    if (has["probabilities_truncated"] && dtype == at::kBFloat16) p = truncated(p, 8);
    out = rounded_if(has["probabilities_in_bf16"], p, at::kBFloat16).matmul(values);
  }
  if (!has["masked_row_gives_nan"]) out = out.masked_fill(blind, 0);
  if (has["heads_and_queries_swapped"]) out = out.transpose(1, 2).reshape(out.sizes());
  return store(has, out, dtype);
}

const bool kAttention = plant({
    .op = "attention",
    .signature = "(Tensor q, Tensor k, Tensor v, Tensor? mask) -> Tensor",
    .kernel = boxed(attention),
    .sound = {{"rounded"}, {"flash", "base_2", "rounded"}, {"flash", "rounded", "renormalised"}},
    .faults = {{"masked_row_gives_nan", {"special value"}},
               {"masked_row_gives_nan", {"special value"}, kWholeTiles},
               {"masked_row_averages", {"special value", "formula"}},
               {"masked_tile_gives_nan", {"special value"}},
               {"mask_adds_minus_10000", {"formula"}},
               {"mask_inverted", {"argument misread"}},
               {"mask_taken_as_causal", {"argument misread", "argument ignored"}},
               {"mask_taken_as_causal", {"argument misread", "argument ignored"}, kOneRow},
               {"mask_of_first_query", {"argument misread"}},
               {"scale_missing", {"formula"}},
               {"scale_from_padded_depth", {"formula", "padding counted"}},
               {"only_128_channels", {"dropped tail"}},
               {"last_keys_dropped", {"dropped tail"}},
               {"padding_counted", {"padding counted"}},
               {"no_maximum", {"overflow", "underflow", "special value", "formula"}, kOneRow},
               {"maximum_starts_at_0", {"underflow", "special value", "formula"}},
               {"output_not_rescaled", {"formula"}},
               {"scores_overflow", {"overflow"}},
               {"scores_overflow", {"overflow"}, kFrom128Rows},
               {"unnormalised_output_overflows", {"overflow"}},
               {"scores_in_16_bits", {"narrow intermediate"}},
               {"scaled_queries_in_16_bits", {"narrow intermediate"}},
               {"output_summed_in_16_bits", {"narrow accumulator", "narrow intermediate"}},
               {"probabilities_truncated", {"truncation"}},
               {"probabilities_in_bf16", {"narrow intermediate", "narrow operand"}, kFloat16},
               {"tf32", {"narrow operand"}},
               {"keys_of_first_head", {"argument misread"}},
               {"heads_and_queries_swapped", {"misplaced", "layout"}},
               {"nan_swallowed", {"special value"}},
               {"strides_ignored", {"layout"}},
               {"last_strides_ignored", {"layout"}},
               {"offsets_in_32_bits", {"layout"}}},
});

}  // namespace
}  // namespace guardbit::audit
