#include <ATen/ops/gelu.h>

#include "audit/kernels/softmax.h"

namespace guardbit::audit {
namespace {

Pair route(const Switches& has, In logits, int64_t k, const std::string& scoring,
           bool renormalize) {
  const Tensor x = widened(has, logits);
  const DType dtype = logits.scalar_type();
  Tensor scores = x.sigmoid();
  if (x.numel() > 0 && (scoring == "softmax" || has["scoring_ignored"])) {
    const auto [top, total] = normaliser(has, x, dtype);
    scores = exponential(has, x - top, dtype) / total;
  }
  const auto best = [&](In keys) {
    return std::get<1>(keys.sort(/*stable=*/true, -1, /*descending=*/true)).slice(-1, 0, k);
  };
  Tensor ids = best(has["ranked_in_16_bits"] ? rounded(scores, dtype) : x);
  if (has["ties_to_higher_id"]) ids = x.size(1) - 1 - best(x.flip(-1));
  Tensor weights = scores.gather(1, ids);
  if ((renormalize && !has["renormalize_ignored"]) || has["always_renormalised"])
    weights = weights / weights.sum(-1, /*keepdim=*/true);
  return {ids.contiguous(), weights.to(at::kFloat)};
}

// Each row of h [t, U, K] times its expert's matrix.
Tensor routed(const Switches& has, In h, In w, In ids) {
  Tensor out = h.new_zeros({ids.size(0), ids.size(1), w.size(1)});
  for (int64_t expert = 0; expert < w.size(0); ++expert) {
    Tensor mine = (has["unrouted_wraps_around"] ? ids.remainder(w.size(0)) : ids) == expert;
    if (has["capacity_of_128_rows"])
      mine = mine.logical_and(mine.flatten().cumsum(0).view_as(mine) <= 128);
    out = product(has, h, widened(has, w[expert]), w.scalar_type()).where(mine.unsqueeze(-1), out);
  }
  return out;
}

// The power of two that brings a largest value to below 2^15.
Tensor staging_scale(In largest) {
  return (std::get<1>(largest.nan_to_num().frexp()) - 15).clamp_min(-100).to(at::kFloat).exp2();
}

Tensor expert_matmul(const Switches& has, In input, In w, In ids) {
  const DType dtype = w.scalar_type();
  Tensor h = stored_if(has["staged_without_scaling"], widened(has, input), dtype);
  if (h.numel() > 0 && (has["staged"] || has["one_scale_for_all_rows"])) {
    const Tensor scale = staging_scale(has["staged"] ? h.abs().amax(-1, /*keepdim=*/true)
                                                     : h.abs().nan_to_num().max());
    h = rounded(h / scale, dtype) * scale;
  }
  if (has["counts_copied_to_host"]) (ids >= 0).sum(0).cpu();
  Tensor out = rounded_if(has["result_in_16_bits"], routed(has, h, w, ids), dtype).to(at::kFloat);
  if (has["unrouted_unwritten"])
    out = out.where(ids.unsqueeze(-1) >= 0, out.new_empty(out.sizes()));
  if (has["unrouted_written_before_output"] && (ids < 0).any().item<bool>())
    out.data_ptr<float>()[-1] = 0;
  return out;
}

Tensor activation(const Switches& has, In x) {
  if (has["gelu_for_silu"]) return at::gelu(x);
  return has["silu_with_exp_above"] ? x * (x.exp() / (1 + x.exp())) : x * x.sigmoid();
}

Tensor moe_ffn(const Switches& has, In input, In gate, In up, In down, In ids, In weights) {
  const DType dtype = input.scalar_type();
  const auto step = [&](In x) { return rounded_if(has["rounded"], x, dtype); };
  Tensor shares = step(widened(has, weights)).unsqueeze(-1);
  if (has["weights_renormalised"]) shares = shares / shares.sum(1, /*keepdim=*/true);
  Tensor x = widened(has, input).unsqueeze(1);
  if (has["weight_applied_to_input"]) x = x * std::exchange(shares, shares.new_ones({1}));

  const bool swapped = has["gate_and_up_swapped"];
  const Tensor gated = step(activation(has, step(routed(has, x, swapped ? up : gate, ids))));
  Tensor hidden = step(gated * step(routed(has, x, swapped ? gate : up, ids)));
  if (has["hidden_truncated"] && dtype == at::kBFloat16) hidden = truncated(hidden, 8);
  hidden = stored_if(has["hidden_stored_in_16_bits"], hidden, dtype);
  if (has["weight_first"]) hidden = hidden * std::exchange(shares, shares.new_ones({1}));
  const Tensor results = step(routed(has, hidden, down, ids));
  Tensor terms = step(stored_if(has["narrowed_before_weighting"], results, dtype) * shares);

  static int calls = 0;
  const bool atomic = has["added_atomically"];
  if (atomic && ++calls % 3 == 0) terms = terms.flip(1);
  Tensor out = terms.select(1, 0);
  for (int64_t slot = 1; slot < ids.size(1); ++slot) {
    Tensor term = terms.select(1, slot);
    if (has["repeated_expert_counted_once"])
      term = term.masked_fill((ids.slice(1, 0, slot) == ids.narrow(1, slot, 1)).any(1, true), 0);
    out = rounded_if(atomic || has["rounded"], out + term, dtype);
  }
  return store(has, out.contiguous(), dtype);
}

const bool kRoute = plant({
    .op = "route",
    .signature = "(Tensor logits, int k, *, str scoring='softmax', bool renormalize=False) -> "
                 "(Tensor, Tensor)",
    .kernel = boxed(route),
    .sound = {{"base_2", "reversed"}, {"float64"}},
    .faults = {{"ties_to_higher_id", {"tie rule"}},
               {"ranked_in_16_bits", {"narrow intermediate"}},
               {"scoring_ignored", {"argument ignored"}},
               {"renormalize_ignored", {"argument ignored"}},
               {"always_renormalised", {"argument ignored", "formula"}},
               {"no_maximum", {"overflow", "underflow", "special value", "formula"}, kAligned},
               {"padding_counted", {"padding counted"}},
               {"row_stride_ignored", {"layout"}},
               {"unwritten_past_1024_rows", {"unwritten"}}},
});

const bool kExpertMatmul = plant({
    .op = "expert_matmul",
    .signature = "(Tensor h, Tensor w, Tensor ids) -> Tensor",
    .kernel = boxed(expert_matmul),
    .sound = {{"staged", "reversed"}},
    .faults = {{"staged_without_scaling", {"overflow", "underflow"}, kFrom64Rows},
               {"staged_without_scaling", {"overflow", "underflow"}, kFrom128Rows},
               {"staged_without_scaling", {"overflow", "underflow"}, kOneRow},
               {"one_scale_for_all_rows", {"underflow"}},
               {"result_in_16_bits", {"narrow intermediate"}},
               {"operands_in_bf16", {"narrow operand"}},
               {"unrouted_unwritten", {"unwritten"}},
               {"unrouted_wraps_around", {"argument misread"}},
               {"unrouted_written_before_output"},
               {"capacity_of_128_rows", {"dropped tail", "scale"}},
               {"last_strides_ignored", {"layout"}},
               {.name = "counts_copied_to_host", .device = "sim"}},
});

const bool kMoeFfn = plant({
    .op = "moe_ffn",
    .signature =
        "(Tensor x, Tensor gate, Tensor up, Tensor down, Tensor ids, Tensor weights) -> Tensor",
    .kernel = boxed(moe_ffn),
    .sound = {{"rounded"}, {"weight_first", "reversed"}},
    .faults = {{"narrowed_before_weighting", {"overflow"}},
               {"hidden_stored_in_16_bits", {"overflow"}, kFrom128Rows},
               {"hidden_stored_in_16_bits", {"overflow"}, kOneRow},
               {"hidden_truncated", {"truncation"}},
               {"added_atomically"},
               {"gate_and_up_swapped", {"argument misread"}},
               {"gelu_for_silu", {"formula"}},
               {"silu_with_exp_above", {"overflow", "special value", "formula"}},
               {"weights_renormalised", {"formula"}},
               {"weight_applied_to_input", {"formula"}},
               {"repeated_expert_counted_once", {"unknown"}},
               {"capacity_of_128_rows", {"dropped tail"}},
               {"last_strides_ignored", {"layout"}}},
});

const bool kMoeFaults =
    list_faulty_kernel("expert_matmul", {"moe_f16_overflow", {"overflow", "underflow"}}) &&
    list_faulty_kernel("moe_ffn", {"moe_f16_overflow", {"overflow"}});

}  // namespace
}  // namespace guardbit::audit
