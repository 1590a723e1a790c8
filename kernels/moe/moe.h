// guardbit::expert_matmul, moe_ffn and route: a mixture-of-experts layer.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string_view>
#include <tuple>

namespace guardbit {

/// out[t,u,:] = w[ids[t,u]] * h[t,u,:] in f32, for f32 h [t,U,K] and w [E,N,K]; id -1 gives zeros.
/// `scaling` ("none", "l2", "tensor" or "row") is how h is brought into range for f16 weights.
at::Tensor expert_matmul(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                         std::string_view scaling = "row");

/// The sum over u, in order, of weights[t,u] * down[e](silu(gate[e] x) * up[e] x), e = ids[t,u].
at::Tensor moe_ffn(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                   const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                   std::string_view scaling = "row");

/// The k best experts of logits [t,E], ties to the lower id: int64 ids and f32 weights, both [t,k].
std::tuple<at::Tensor, at::Tensor> route(const at::Tensor& logits, int64_t k,
                                         std::string_view scoring = "softmax",
                                         bool renormalize = false);

}  // namespace guardbit
