// The walk over tiles of logits that the CPU and portable paths share.
#pragma once

#include "kernels/lm_head/front.h"

namespace guardbit {

/// For each row of z, with x = z - maximum: the sums of exp(x) and of x exp(x). All are [rows, 1].
struct SoftmaxSummary {
  at::Tensor maximum;
  at::Tensor sum;
  at::Tensor moment;
};

/// What each path does in its own way to a dense f32 tile. Other tensors are dense f32 [rows, 1].
struct TileOps {
  /// Divides the logits by the temperature in place, and summarises the result z.
  SoftmaxSummary (*summarise)(const at::Tensor& logits, const at::Tensor& temperature);
  /// Replaces z with factor * exp(z - maximum).
  void (*exponentiate)(const at::Tensor& z, const at::Tensor& maximum, const at::Tensor& factor);
};

/// lm_head, for checked arguments. An invalid label or temperature gives NaN for its token.
std::tuple<at::Tensor, at::Tensor> run_lm_head(const TileOps& ops, const LmHeadSizes& sizes,
                                               const at::Tensor& hidden, const at::Tensor& weight,
                                               const at::Tensor& labels,
                                               const at::Tensor& temperature);

/// lm_head_backward, for checked arguments.
std::tuple<at::Tensor, at::Tensor> run_lm_head_backward(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature,
    const at::Tensor& grad);

}  // namespace guardbit
