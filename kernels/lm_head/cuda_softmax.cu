// The running softmax statistics of lm_head, and the gradient of its logits.
#include "kernels/cuda/device.cuh"
#include "kernels/lm_head/cuda.h"

namespace guardbit::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kStep = 8 * kThreads;
constexpr int64_t kIgnoredLabel = -100;

GUARDBIT_DEVICE bool is_valid(const LogitTile& tile, int64_t label, float temperature) {
  return temperature > 0 && (label == kIgnoredLabel || (label >= 0 && label < tile.vocabulary));
}

/// Restates the sums from a maximum that is at least their own.
GUARDBIT_DEVICE void raise_max(SoftmaxState& s, float max) {
  if (max == s.max) return;
  const float shift = s.max - max;
  const float factor = expf(shift);
  s.weighted = factor > 0 ? factor * fmaf(shift, s.sum, s.weighted) : 0;
  s.sum *= factor;
  s.max = max;
}

GUARDBIT_DEVICE void add_logits(SoftmaxState& s, const float (&z)[8]) {
  float max = s.max;
  GUARDBIT_UNROLL
  for (const float value : z) max = fmaxf(max, value);
  raise_max(s, max);
  // While every logit so far is -inf, subtracting the maximum would give NaN.
  const float origin = max == -INFINITY ? 0 : max;
  GUARDBIT_UNROLL
  for (const float value : z) {
    const float shifted = value - origin;
    const float e = expf(shifted);
    s.sum += e;
    if (e > 0) s.weighted = fmaf(e, shifted, s.weighted);
  }
}

struct Fold {
  LogitTile tile;
  float* logprobs;
  float* entropy;
};

template <int kCount>
__global__ void __launch_bounds__(kCount) fold_logits(const Fold args) {
  const LogitTile& tile = args.tile;
  const int64_t token = block_id();
  const float* logits = tile.logits + token * tile.stride;
  const float temperature = tile.temperature[token];

  SoftmaxState s{-INFINITY, 0, 0, 0};
  if (thread_id() == 0 && tile.first > 0) s = tile.state[token];
  for (int64_t first = thread_id() * 8; first < tile.columns; first += int64_t{8} * kCount) {
    float z[8];
    load8(logits, first, tile.columns, -INFINITY, z);
    GUARDBIT_UNROLL
    for (float& value : z) value /= temperature;
    add_logits(s, z);
  }
  raise_max(s, reduce_block<kCount>(s.max, Max{}));
  s.sum = reduce_block<kCount>(s.sum, Sum{});
  s.weighted = reduce_block<kCount>(s.weighted, Sum{});
  if (thread_id() != 0) return;

  const int64_t label = tile.labels[token];
  const int64_t end = tile.first + tile.columns;
  if (label >= tile.first && label < end) s.label = logits[label - tile.first] / temperature;
  tile.state[token] = s;
  if (end < tile.vocabulary || args.logprobs == nullptr) return;

  const bool valid = is_valid(tile, label, temperature);
  const float log_sum = logf(s.sum);
  const float logprob = label == kIgnoredLabel ? 0 : (s.label - s.max) - log_sum;
  args.logprobs[token] = valid ? logprob : NAN;
  args.entropy[token] = valid ? log_sum - s.weighted / s.sum : NAN;
}

struct Scale {
  const float* grad;
  const float* temperature;
  const int64_t* labels;
  int64_t tokens;
  float* scale;
};

__global__ void __launch_bounds__(kThreads) gradient_scale(const Scale args) {
  float max = 0;
  for (int64_t token = thread_id(); token < args.tokens; token += kThreads) {
    const float size = fabsf(args.grad[token] / args.temperature[token]);
    if (args.labels[token] != kIgnoredLabel && is_finite(size)) max = fmaxf(max, size);
  }
  max = reduce_block<kThreads>(max, Max{});
  if (thread_id() != 0) return;
  constexpr float kLargestF16 = 65504;
  constexpr int kLargestShift = 32;  // Keeps the scaled sums far from f32's own limit.
  int exponent = 0;
  frexpf(max, &exponent);
  const float scale = ldexpf(1, smaller(16 - exponent, kLargestShift));
  *args.scale = max * scale > kLargestF16 ? scale / 2 : scale;
}

struct Gradient {
  LogitTile tile;
  const float* grad;
  const float* scale;
  void* out;
};

template <class T>
__global__ void __launch_bounds__(kThreads) logit_gradient(const Gradient args) {
  const LogitTile& tile = args.tile;
  const int64_t token = block_id();
  const int64_t label = tile.labels[token];
  const float temperature = tile.temperature[token];
  const SoftmaxState s = tile.state[token];
  const bool valid = is_valid(tile, label, temperature);
  const float scale = args.scale == nullptr ? 1 : *args.scale;
  const float factor = valid ? args.grad[token] / temperature * scale : NAN;
  const bool ignored = valid && label == kIgnoredLabel;

  for (int64_t first = thread_id() * 8; first < tile.columns; first += kStep) {
    float v[8];
    load8(tile.logits + token * tile.stride, first, tile.columns, -INFINITY, v);
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float probability = expf(v[i] / temperature - s.max) / s.sum;
      const float one_hot = tile.first + first + i == label ? 1 : 0;
      v[i] = ignored ? 0 : factor * (one_hot - probability);
    }
    store8(static_cast<T*>(args.out) + token * tile.stride + first, v);
  }
}

struct Round {
  const float* sums;
  int64_t count;
  const float* scale;
  void* out;
};

template <class T>
__global__ void __launch_bounds__(kThreads) round_gradient(const Round args) {
  const float factor = args.scale == nullptr ? 1 : 1 / *args.scale;
  GUARDBIT_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int64_t at = block_id() * kStep + i * kThreads + thread_id();
    if (at < args.count) static_cast<T*>(args.out)[at] = narrow<T>(args.sums[at] * factor);
  }
}

}  // namespace

void launch_fold_logits(const Queue& queue, const LogitTile& tile, float* logprobs,
                        float* entropy) {
  // Fewer threads spend less of a chunk's time on the three reductions.
  constexpr int kTunedThreads = 128;
  launch("lm_head", queue.is_tuned ? fold_logits<kTunedThreads> : fold_logits<kThreads>,
         {tile.tokens, queue.is_tuned ? kTunedThreads : kThreads, kReduceBytes}, queue,
         Fold{tile, logprobs, entropy});
}

void launch_gradient_scale(const Queue& queue, const float* grad, const float* temperature,
                           const int64_t* labels, int64_t tokens, float* scale) {
  launch("lm_head_backward", gradient_scale, {1, kThreads, kReduceBytes}, queue,
         Scale{grad, temperature, labels, tokens, scale});
}

void launch_logit_gradient(const Queue& queue, DType dtype, const LogitTile& tile,
                           const float* grad, const float* scale, void* out) {
  with_type(dtype, [&](auto type) {
    launch("lm_head_backward", logit_gradient<decltype(type)>, {tile.tokens, kThreads}, queue,
           Gradient{tile, grad, scale, out});
  });
}

void launch_round_gradient(const Queue& queue, DType dtype, const float* sums, int64_t count,
                           const float* scale, void* out) {
  with_type(dtype, [&](auto type) {
    launch("lm_head_backward", round_gradient<decltype(type)>, {ceil_div(count, kStep), kThreads},
           queue, Round{sums, count, scale, out});
  });
}

}  // namespace guardbit::cuda
