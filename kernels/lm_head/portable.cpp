// lm_head in ATen ops.
#include <torch/library.h>

#include "kernels/lm_head/simd.h"
#include "kernels/lm_head/tiles.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

SoftmaxSummary summarise_portable(const at::Tensor& logits, const at::Tensor& temperature) {
  logits.div_(temperature);
  const at::Tensor maximum = logits.amax(1, /*keepdim=*/true).clamp_min_(kLowestMaximum);
  const at::Tensor x = logits.sub(maximum).clamp_min_(kVanishingLogit);
  const at::Tensor e = x.exp();
  return {maximum, e.sum(1, /*keepdim=*/true), x.mul_(e).sum(1, /*keepdim=*/true)};
}

void exponentiate_portable(const at::Tensor& logits, const SoftmaxRows& rows) {
  if (rows.temperature.defined()) logits.div_(rows.temperature);
  logits.sub_(rows.maximum).exp_().mul_(rows.factor).masked_fill_(rows.ignored, 0);
}

constexpr TileOps kPortableTileOps{summarise_portable, exponentiate_portable};

std::tuple<at::Tensor, at::Tensor, at::Tensor> lm_head_portable(const at::Tensor& hidden,
                                                                const at::Tensor& weight,
                                                                const at::Tensor& labels,
                                                                const at::Tensor& temperature,
                                                                const ChunkSize& chunk_size) {
  const LmHeadSizes sizes = check_lm_head(hidden, weight, labels, temperature, chunk_size);
  const PlainMathScope plain;
  announce_path("portable");
  return run_lm_head(kPortableTileOps, sizes, hidden, weight, labels, temperature);
}

std::tuple<at::Tensor, at::Tensor> lm_head_backward_portable(
    const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& labels,
    const at::Tensor& temperature, const at::Tensor& grad, const std::optional<at::Tensor>& sums,
    const ChunkSize& chunk_size) {
  const LmHeadSizes sizes =
      check_lm_head_backward(hidden, weight, labels, temperature, grad, sums, chunk_size);
  const PlainMathScope plain;
  announce_path("portable");
  return run_lm_head_backward(kPortableTileOps, sizes, hidden, weight, labels, temperature, grad,
                              sums);
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CompositeExplicitAutograd, m) {
  register_lm_head_ops<lm_head_portable, lm_head_backward_portable>(m);
}

}  // namespace guardbit
