// What every backend of lm_head calls first. No check reads a tensor's values.
#pragma once

#include <torch/library.h>

#include <cstdint>
#include <string_view>

#include "kernels/lm_head/lm_head.h"

namespace guardbit {

/// The label of a token that has log-probability 0 and no gradient.
inline constexpr int64_t kIgnoredLabel = -100;
inline constexpr int64_t kAutoChunk = 8192;
inline constexpr int64_t kSmallestChunk = 512;

/// What the forward pass leaves of a token's softmax: with x = z - max z, the maximum, the sums of
/// exp(x) and of x exp(x), and z at the label.
inline constexpr int64_t kSumsPerToken = 4;

/// lm_head's results, and f32 sums [t, kSumsPerToken]. Autograd calls this, and keeps the sums.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lm_head_with_sums(const at::Tensor& hidden,
                                                                 const at::Tensor& weight,
                                                                 const at::Tensor& labels,
                                                                 const at::Tensor& temperature,
                                                                 const ChunkSize& chunk_size);

/// lm_head_backward, bit for bit. The forward pass's sums spare it one of its four products.
std::tuple<at::Tensor, at::Tensor> lm_head_backward_from_sums(
    const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& labels,
    const at::Tensor& temperature, const at::Tensor& grad, const std::optional<at::Tensor>& sums,
    const ChunkSize& chunk_size);

/// Gives `library` all four ops, from a backend's versions of those two.
template <auto& kForward, auto& kBackward>
void register_lm_head_ops(torch::Library& library) {
  using at::Tensor;
  library.impl("_lm_head_with_sums", kForward);
  library.impl("_lm_head_backward_from_sums", kBackward);
  library.impl("lm_head", [](const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                             const Tensor& temperature, const ChunkSize& chunk_size) {
    auto [logprobs, entropy, sums] = kForward(hidden, weight, labels, temperature, chunk_size);
    return std::tuple(std::move(logprobs), std::move(entropy));
  });
  library.impl("lm_head_backward", [](const Tensor& hidden, const Tensor& weight,
                                      const Tensor& labels, const Tensor& temperature,
                                      const Tensor& grad, const ChunkSize& chunk_size) {
    return kBackward(hidden, weight, labels, temperature, grad, std::nullopt, chunk_size);
  });
}

struct LmHeadSizes {
  int64_t tokens;
  int64_t hidden;
  int64_t vocabulary;
  bool chunked;
  /// Columns of logits to hold at a time: at most the vocabulary, and all of it unless chunked.
  int64_t chunk;
};

/// Reads the `chunk_size` option of `op`; nothing if chunking is disabled.
std::optional<int64_t> parse_chunk_size(std::string_view op, const ChunkSize& chunk_size);

/// Checks the arguments of lm_head.
LmHeadSizes check_lm_head(const at::Tensor& hidden, const at::Tensor& weight,
                          const at::Tensor& labels, const at::Tensor& temperature,
                          const ChunkSize& chunk_size);

/// Checks the arguments of lm_head_backward; `grad` is f32.
LmHeadSizes check_lm_head_backward(const at::Tensor& hidden, const at::Tensor& weight,
                                   const at::Tensor& labels, const at::Tensor& temperature,
                                   const at::Tensor& grad, const std::optional<at::Tensor>& sums,
                                   const ChunkSize& chunk_size);

}  // namespace guardbit
