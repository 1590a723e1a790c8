// Launchers of the CUDA kernels that lm_head runs between its matrix products.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace guardbit::cuda {

/// A token's running statistics over the tempered logits z seen so far.
struct SoftmaxState {
  float max;
  /// Σ exp(z - max)
  float sum;
  /// Σ exp(z - max) (z - max)
  float weighted;
  /// z at the label, once its chunk has passed.
  float label;
};

/// The f32 logits of some tokens for the vocabulary entries from `first` on. Rows start at 16-byte
/// boundaries, and every per-token pointer starts at the tile's first token.
struct LogitTile {
  const float* logits;
  int64_t tokens, columns, stride, first, vocabulary;
  const int64_t* labels;
  const float* temperature;
  SoftmaxState* state;
};

/// Folds a tile into the state. The last chunk also writes the two results, unless they are null.
void launch_fold_logits(const Queue& queue, const LogitTile& tile, float* logprobs, float* entropy);

/// Sets *scale to the power of two that brings the largest |grad / temperature| just within f16.
void launch_gradient_scale(const Queue& queue, const float* grad, const float* temperature,
                           const int64_t* labels, int64_t tokens, float* scale);

/// Writes the gradient of the tile's logits to `out`, with the tile's stride, given the state of
/// the whole vocabulary. It is multiplied by *scale, unless that is null.
void launch_logit_gradient(const Queue& queue, DType dtype, const LogitTile& tile,
                           const float* grad, const float* scale, void* out);

/// Divides `count` sums by *scale, unless that is null, and rounds them into `out`.
void launch_round_gradient(const Queue& queue, DType dtype, const float* sums, int64_t count,
                           const float* scale, void* out);

}  // namespace guardbit::cuda
