#include "kernels/moe/steps.h"

#include "kernels/support.h"

namespace guardbit {
namespace {

// The power of two that divides `largest` into [2^14, 2^15), read from its exponent bits.
at::Tensor power_of_two_for(const at::Tensor& largest) {
  constexpr int kFractionBits = 23;
  constexpr int kBias = 127;
  const at::Tensor biased_exponent = largest.view(at::kInt).bitwise_right_shift(kFractionBits);
  return biased_exponent.sub(kScaledExponent)
      .clamp_min(kBias - kLargestShift)
      .bitwise_left_shift(kFractionBits)
      .view(at::kFloat);
}

// What each row of h is divided by before it is rounded, as [rows, 1] or [1, 1].
at::Tensor row_scales(const at::Tensor& h, Scaling scaling) {
  const at::Tensor magnitudes = h.abs().nan_to_num_(0, 0, 0);
  const at::Tensor largest = magnitudes.amax(1, /*keepdim=*/true);
  if (scaling == Scaling::kTensor) {
    const at::Tensor overall = largest.amax(0, /*keepdim=*/true);
    return power_of_two_for(overall).masked_fill_(overall.le(kLargestUnscaled), 1);
  }
  const at::Tensor power = power_of_two_for(largest);
  if (scaling == Scaling::kL2) {
    // Squares of the values as they came could overflow or vanish.
    const at::Tensor norm = magnitudes.div_(power).square_().sum(1, /*keepdim=*/true).sqrt_();
    return norm.mul_(power).masked_fill_(largest.eq(0), 1);
  }
  return power.masked_fill_(largest.ge(kSmallestUnscaled).logical_and(largest.le(kLargestUnscaled)),
                            1);
}

}  // namespace

at::Tensor Experts::staged_product(const at::Tensor& h, const at::Tensor& w,
                                   Scaling scaling) const {
  const auto staged = [&](const at::Tensor& x) { return x.to(w.scalar_type()).to(at::kFloat); };
  if (scaling == Scaling::kNone) return multiply(staged(h), w);
  const at::Tensor scales = row_scales(h, scaling);
  return multiply(staged(h.div(scales)), w).mul_(scales);
}

at::Tensor Experts::add_slots(const at::Tensor& results, const at::Tensor& weights,
                              at::ScalarType dtype) const {
  results.mul_(weights.unsqueeze(2));
  const at::Tensor sum = results.select(1, 0).contiguous();
  for (int64_t slot = 1; slot < results.size(1); ++slot) sum.add_(results.select(1, slot));
  return sum.to(dtype);
}

at::Tensor run_expert_matmul(const Experts& experts, const ExpertMatmulSizes& sizes,
                             const at::Tensor& h, const at::Tensor& w) {
  return experts.staged_product(dense_f32(h).view({-1, sizes.k}), w, sizes.scaling)
      .view({sizes.tokens, sizes.slots, sizes.n});
}

at::Tensor run_moe_ffn(const Experts& experts, const MoeFfnSizes& sizes, const at::Tensor& x,
                       const at::Tensor& gate, const at::Tensor& up, const at::Tensor& down,
                       const at::Tensor& ids, const at::Tensor& weights) {
  const at::Tensor hidden = [&] {
    const at::Tensor inputs = dense_f32(x);
    at::Tensor gated = experts.multiply(inputs, gate);
    return experts.swiglu(std::move(gated), experts.multiply(inputs, up));
  }();
  const at::Tensor results = experts.staged_product(hidden, down, sizes.scaling)
                                 .view({sizes.tokens, sizes.slots, sizes.hidden});
  // An empty slot adds nothing, whatever its weight holds.
  return experts.add_slots(results, weights.masked_fill(ids.eq(kNoExpert), 0), x.scalar_type());
}

}  // namespace guardbit
