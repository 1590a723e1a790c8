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

/// All are dense [rows, 1].
struct SoftmaxRows {
  at::Tensor temperature;  ///< Undefined if the logits have been divided by it.
  at::Tensor maximum;
  at::Tensor factor;
  at::Tensor ignored;
};

/// What each path does in its own way to a dense f32 tile. Other tensors are dense f32 [rows, 1].
struct TileOps {
  /// Divides the logits by the temperature in place, and summarises the result z.
  SoftmaxSummary (*summarise)(const at::Tensor& logits, const at::Tensor& temperature);
  /// Replaces the logits with factor * exp(z - maximum), or with 0 in an ignored row.
  void (*exponentiate)(const at::Tensor& logits, const SoftmaxRows& rows);
};

/// lm_head_with_sums, for checked arguments. An invalid label or temperature gives NaN for its
/// token.
std::tuple<at::Tensor, at::Tensor, at::Tensor> run_lm_head(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature);

/// lm_head_backward_from_sums, for checked arguments.
std::tuple<at::Tensor, at::Tensor> run_lm_head_backward(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature,
    const at::Tensor& grad, const std::optional<at::Tensor>& sums);

}  // namespace guardbit
