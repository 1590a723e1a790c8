#include "audit/kernels/softmax.h"

namespace guardbit::audit {
namespace {

Tensor maximum_of(const Switches& has, In x) {
  const Tensor top = x.amax(-1, /*keepdim=*/true);
  if (has["no_maximum"]) return top.new_zeros(top.sizes());
  if (has["maximum_starts_at_0"]) return top.clamp_min(0);
  if (has["maximum_starts_at_minus_10000"]) return top.clamp_min(-1e4);
  if (has["maximum_of_first_tile"]) return x.slice(-1, 0, 64).amax(-1, /*keepdim=*/true);
  return has["maximum_of_all_rows"] ? top.max().expand_as(top) : top;
}

Tensor softmax_or_log(const Switches& has, In logits, bool logarithm) {
  const DType dtype = logits.scalar_type();
  if (logits.numel() == 0) return logits.clone();
  Tensor x = widened(has, logits);
  if (has["logits_clamped"]) x = x.clamp(-80, 80);
  const auto [top, total] = normaliser(has, x, dtype);
  const Tensor log_total = rounded_if(has["logarithm_in_16_bits"], total.log(), dtype);
  const Tensor log_sum_exp = rounded_if(has["log_sum_exp_in_16_bits"], top + log_total, dtype);
  const bool one_shift = has["log_sum_exp"] || has["log_sum_exp_in_16_bits"];
  const Tensor shifted = rounded_if(has["difference_in_16_bits"], x - top, dtype);
  const Tensor logs = one_shift ? x - log_sum_exp : shifted - log_total;
  if (logarithm && !has["log_of_softmax"] && !has["epsilon_in_logarithm"])
    return store(has, logs, dtype);

  Tensor p = one_shift ? logs.exp() : exponential(has, shifted, dtype) / total;
  if (has["small_probabilities_flushed"]) p = p.masked_fill(p < 0x1p-14, 0);
  if (has["epsilon_in_logarithm"]) p = p + 1e-12;
  return store(has, logarithm ? p.log() : p, dtype);
}

Tensor softmax(const Switches& has, In x) { return softmax_or_log(has, x, false); }
Tensor log_softmax(const Switches& has, In x) { return softmax_or_log(has, x, true); }

const Words kOutOfRange{"overflow", "underflow", "special value", "formula"};

const bool kSoftmax = plant({
    .op = "softmax",
    .signature = "(Tensor x) -> Tensor",
    .kernel = boxed(softmax),
    .sound = {{"online", "base_2", "flushing"}, {"log_sum_exp", "split", "reversed"}, {"float64"}},
    .faults = {{"no_maximum", kOutOfRange},
               {"no_maximum", kOutOfRange, kAligned},
               {"no_maximum", kOutOfRange, kFrom128Rows},
               {"no_maximum", kOutOfRange, kOneRow},
               {"maximum_starts_at_0", {"underflow", "special value", "formula"}},
               {"maximum_starts_at_minus_10000", {"underflow", "special value", "formula"}},
               {"maximum_of_first_tile", kOutOfRange, kWide},
               {"maximum_of_all_rows", {"underflow", "special value", "formula"}},
               {"logits_clamped", {"formula"}},
               {"padding_counted", {"padding counted"}},
               {"padded_with_minus_10000", {"padding counted"}, kNarrow},
               {"tail_dropped", {"dropped tail"}},
               {"only_65536_terms", {"dropped tail"}},
               {"sum_not_rescaled", {"formula"}},
               {"masked_tile_gives_nan", {"special value"}},
               {"masked_tile_gives_nan", {"special value"}, kWide},
               {"running_sum_in_16_bits", {"narrow accumulator"}},
               {"exponentials_in_16_bits", {"narrow intermediate"}},
               {"difference_in_16_bits", {"narrow intermediate"}},
               {"log2e_to_four_digits", {"formula"}},
               {"small_probabilities_flushed", {"underflow"}, kFloat16},
               {"truncating_store", {"truncation"}, kBFloat16},
               {"nan_swallowed", {"special value"}},
               {"inner_stride_ignored", {"layout"}},
               {"offsets_in_32_bits", {"layout"}},
               {"unwritten_past_1024_rows", {"unwritten"}},
               {"zeros_for_small_results", {"scale", "underflow"}}},
});

const bool kLogSoftmax = plant({
    .op = "log_softmax",
    .signature = "(Tensor x) -> Tensor",
    .kernel = boxed(log_softmax),
    .sound = {{"online", "base_2", "log_sum_exp"}, {"float64"}},
    .faults = {{"log_of_softmax", {"underflow", "formula"}},
               {"log_of_softmax", {"underflow", "formula"}, kWholeTiles},
               {"epsilon_in_logarithm", {"underflow", "formula"}},
               {"sum_stored_in_16_bits", {"narrow intermediate", "narrow accumulator", "overflow"}},
               {"sum_overflows_f16", {"overflow"}, kFloat16},
               {"logarithm_in_16_bits", {"narrow intermediate"}},
               {"log_sum_exp_in_16_bits", {"narrow intermediate"}},
               {"padding_counted", {"padding counted"}},
               {"last_term_dropped", {"dropped tail"}},
               {"sum_not_rescaled", {"formula"}, kWide},
               {"row_stride_ignored", {"layout"}}},
});

}  // namespace

Tensor exponential(const Switches& has, In x, DType working) {
  if (has["base_2"]) return (x * kLog2E).exp2();
  if (has["log2e_to_four_digits"]) return (x * 1.443).exp2();
  return rounded_if(has["exponentials_in_16_bits"], x.exp(), working);
}

Pair normaliser(const Switches& has, In logits, DType working) {
  const Tensor x = has["padding_counted"]           ? padded(logits, 128, 0)
                   : has["padded_with_minus_10000"] ? padded(logits, 128, -1e4)
                                                    : logits;
  const bool online = has["online"] || has["sum_not_rescaled"] || has["masked_tile_gives_nan"];
  Tensor top;
  Tensor total;
  for (In tile : x.split(online ? online_tile(x.size(-1)) : x.size(-1), -1)) {
    const Tensor next = top.defined() ? top.maximum(maximum_of(has, tile)) : maximum_of(has, tile);
    const Tensor shift = has["masked_tile_gives_nan"] ? next : finite_shift(next);
    const Tensor part = row_sum(has, exponential(has, tile - shift, working), working);
    if (top.defined() && !has["sum_not_rescaled"]) total = total * (top - shift).exp();
    total = top.defined() ? total + part : part;
    top = next;
  }
  if (has["sum_overflows_f16"]) total = total.masked_fill(total >= 65520, kInfinity);
  return {top, stored_if(has["sum_stored_in_16_bits"], total, working)};
}

}  // namespace guardbit::audit
