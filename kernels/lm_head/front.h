// What every backend of lm_head calls first. No check reads a tensor's values.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/lm_head/lm_head.h"

namespace guardbit {

/// The label of a token that has log-probability 0 and no gradient.
inline constexpr int64_t kIgnoredLabel = -100;
inline constexpr int64_t kAutoChunk = 8192;
inline constexpr int64_t kSmallestChunk = 512;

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
                                   const at::Tensor& grad, const ChunkSize& chunk_size);

}  // namespace guardbit
