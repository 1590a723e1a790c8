#include <ATen/ops/cat.h>

#include "audit/kernels/softmax.h"

namespace guardbit::audit {
namespace {

Tensor temperature_of(const Switches& has, In temperature) {
  Tensor t = widened(has, temperature).unsqueeze(1);
  if (has["temperature_ignored"]) return t.new_ones(t.sizes());
  if (has["temperature_as_scalar"]) return t.slice(0, 0, 1).expand_as(t);
  return has["temperature_multiplies"] ? t.reciprocal() : t;
}

Tensor logits_of(const Switches& has, In hidden, In weight, In temperature) {
  const DType dtype = hidden.scalar_type();
  Tensor logits = product(has, widened(has, hidden), widened(has, weight), dtype);
  logits = rounded_if(has["rounded"], stored_if(has["logits_overflow"], logits, dtype), dtype);
  return rounded_if(has["rounded"], logits / temperature_of(has, temperature), dtype);
}

Tensor log_probabilities(const Switches& has, In logits, DType dtype) {
  if (logits.numel() == 0) return logits;
  const auto [top, total] = normaliser(has, logits, dtype);
  return logits - top - total.log();
}

Pair lm_head_tile(const Switches& has, In hidden, In weight, In labels, In temperature) {
  const DType dtype = hidden.scalar_type();
  const Tensor logs = log_probabilities(has, logits_of(has, hidden, weight, temperature), dtype);
  Tensor chosen = logs.gather(1, labels.clamp_min(0).unsqueeze(1)).squeeze(1);
  if (!has["ignored_label_counts"])
    chosen = chosen.masked_fill(has["label_0_ignored"] ? labels <= 0 : labels < 0, 0);
  const Tensor finite = has["entropy_of_masked_is_nan"] ? logs : finite_shift(logs);
  const Tensor entropy = -(logs.exp() * finite).sum(1) * (has["entropy_in_bits"] ? kLog2E : 1);
  const auto result = [&](In x) {
    return rounded_if(has["results_in_16_bits"], x, dtype).to(at::kFloat);
  };
  return {result(chosen), result(entropy)};
}

Pair lm_head(const Switches& has, In hidden, In weight, In labels, In temperature) {
  const int64_t tile = has["budget_raised_16_fold"] ? 2048 : 128;
  Tensors logprobs;
  Tensors entropies;
  for (int64_t t = 0; t == 0 || t < hidden.size(0); t += tile) {
    const auto tokens = [&](In x) { return x.slice(0, t, t + tile); };
    std::tie(logprobs.emplace_back(), entropies.emplace_back()) =
        lm_head_tile(has, tokens(hidden), weight, tokens(labels), tokens(temperature));
  }
  return {at::cat(logprobs), at::cat(entropies)};
}

// a times the transpose of b, added up a chunk of the shared axis at a time.
Tensor by_chunks(In a, In b, const Switches& has, bool narrow, DType dtype) {
  constexpr int64_t kChunk = 512;
  Tensor total = a.new_zeros({a.size(0), b.size(0)});
  for (int64_t k = 0; k < a.size(1); k += kChunk) {
    const Tensor part = a.slice(1, k, k + kChunk).matmul(b.slice(1, k, k + kChunk).t());
    total = rounded_if(narrow, total + part, dtype);
  }
  if (!has["chunks_averaged"] || a.size(1) == 0) return total;
  const int64_t chunks = (a.size(1) + kChunk - 1) / kChunk;
  return total / chunks;
}

Pair lm_head_backward(const Switches& has, In hidden, In weight, In labels, In temperature,
                      In grad) {
  const DType dtype = hidden.scalar_type();
  const Tensor p = log_probabilities(has, logits_of(has, hidden, weight, temperature), dtype).exp();
  Tensor upstream = widened(has, grad);
  if (has["upstream_as_scalar"]) upstream = upstream.slice(0, 0, 1).expand_as(upstream);
  if (!has["ignored_label_counts"]) upstream = upstream.masked_fill(labels < 0, 0);
  const Tensor words = has["label_within_first_chunk"] ? labels.remainder(512) : labels;
  const Tensor one_hot =
      p.new_zeros(p.sizes()).scatter_(1, words.clamp(0, p.size(1) - 1).unsqueeze(1), 1);
  Tensor d =
      (one_hot - rounded_if(has["probabilities_in_16_bits"], p, dtype)) * upstream.unsqueeze(1);
  if (has["small_gradients_skipped"]) d = d.masked_fill((one_hot - p).abs() < 0x1p-12, 0);
  d = rounded_if(has["rounded"], d, dtype);
  if (!has["temperature_not_in_gradient"]) d = d / temperature_of(has, temperature);
  d = rounded_if(has["rounded"], d, dtype);
  const Tensor d_hidden =
      by_chunks(d, widened(has, weight).t(), has, has["grad_hidden_summed_in_16_bits"], dtype);
  const Tensor d_weight =
      by_chunks(d.t(), widened(has, hidden).t(), has, has["grad_weight_summed_in_16_bits"], dtype);
  return {store(has, d_hidden, dtype), store(has, d_weight, dtype)};
}

const bool kLmHead = plant({
    .op = "lm_head",
    .signature =
        "(Tensor hidden, Tensor weight, Tensor labels, Tensor temperature) -> (Tensor, Tensor)",
    .kernel = boxed(lm_head),
    .sound = {{"rounded", "online", "base_2"}},
    .faults = {{"padding_counted", {"padding counted"}},
               {"sum_not_rescaled", {"formula"}},
               {"masked_tile_gives_nan", {"special value"}},
               {"entropy_of_masked_is_nan", {"special value"}},
               {"entropy_in_bits", {"scale", "formula"}},
               {"logits_overflow", {"overflow"}},
               {"logits_overflow", {"overflow"}, kFrom128Rows},
               {"results_in_16_bits", {"narrow intermediate"}},
               {"temperature_ignored", {"argument ignored"}},
               {"temperature_as_scalar", {"argument misread"}},
               {"temperature_multiplies", {"argument misread"}},
               {"ignored_label_counts", {"argument misread"}},
               {"label_0_ignored", {"argument misread"}},
               {.name = "budget_raised_16_fold", .needs_baseline = true}},
});

const bool kLmHeadBackward = plant({
    .op = "lm_head_backward",
    .signature = "(Tensor hidden, Tensor weight, Tensor labels, Tensor temperature, Tensor grad) "
                 "-> (Tensor, Tensor)",
    .kernel = boxed(lm_head_backward),
    .sound = {{"rounded", "online"}},
    .faults = {{"upstream_as_scalar", {"argument misread", "scale"}},
               {"grad_hidden_summed_in_16_bits", {"narrow accumulator"}},
               {"grad_weight_summed_in_16_bits", {"narrow accumulator"}},
               {"chunks_averaged", {"scale"}},
               {"temperature_not_in_gradient", {"formula"}},
               {"ignored_label_counts", {"argument misread"}},
               {"label_within_first_chunk", {"argument misread"}},
               {"small_gradients_skipped", {"underflow"}},
               {"last_strides_ignored", {"layout"}}},
});

const bool kLmHeadFault =
    list_faulty_kernel("lm_head", {.name = "lm_head_default_flipped", .needs_baseline = true});

}  // namespace
}  // namespace guardbit::audit
