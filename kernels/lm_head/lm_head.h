// guardbit::lm_head and lm_head_backward: log-probabilities and entropy from hidden states.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <tuple>

namespace guardbit {

/// "disabled", "auto" or an integer of at least 512; None means "disabled".
/// The schema calls it `Any?`, the one type whose default can be a string or a number.
using ChunkSize = std::optional<c10::IValue>;

/// The label's log-probability and the entropy, f32 [t], of softmax(hidden weight^T / temperature).
/// The log-probabilities are differentiable in `hidden` and `weight`.
std::tuple<at::Tensor, at::Tensor> lm_head(const at::Tensor& hidden, const at::Tensor& weight,
                                           const at::Tensor& labels, const at::Tensor& temperature,
                                           const ChunkSize& chunk_size = "disabled");

/// The gradients of sum(grad * logprobs) for `hidden` and `weight`.
std::tuple<at::Tensor, at::Tensor> lm_head_backward(const at::Tensor& hidden,
                                                    const at::Tensor& weight,
                                                    const at::Tensor& labels,
                                                    const at::Tensor& temperature,
                                                    const at::Tensor& grad,
                                                    const ChunkSize& chunk_size = "disabled");

}  // namespace guardbit
