// lm_head and lm_head_backward on CUDA: cuBLAS makes one tile of f32 logits at a time.
#include "kernels/lm_head/cuda.h"

#include <algorithm>

#include "kernels/cuda/glue.h"
#include "kernels/cuda/ops.h"
#include "kernels/lm_head/front.h"
#include "kernels/observer.h"

namespace guardbit::cuda {
namespace {

/// The tokens in a tile when chunking is on.
constexpr int64_t token_tile(const Queue& queue) { return queue.is_tuned ? 4096 : 2048; }

struct Span {
  int64_t first, size;

  /// Those rows of a matrix.
  at::Tensor of(const at::Tensor& m) const { return m.narrow(0, first, size); }
};

std::vector<Span> split(int64_t size, int64_t step) {
  std::vector<Span> spans;
  for (int64_t at = 0; at < size; at += step) spans.push_back({at, std::min(step, size - at)});
  return spans;
}

at::Tensor empty_sums(const at::Tensor& hidden) {
  static_assert(sizeof(SoftmaxState) == kSumsPerToken * sizeof(float));
  return scratch(hidden, {hidden.size(0), kSumsPerToken}, at::kFloat);
}

/// The dense arguments of a call with at least one token, and room for a tile of logits.
struct Head {
  Head(const Queue& queue, const LmHeadSizes& sizes, const at::Tensor& hidden,
       const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature,
       at::Tensor sums)
      : hidden(matrix(dense(hidden), sizes.tokens, sizes.hidden)),
        weight(matrix(dense(weight), sizes.vocabulary, sizes.hidden)),
        labels(labels.contiguous()),
        temperature(temperature.contiguous()),
        token_tiles(split(sizes.tokens, sizes.chunked ? token_tile(queue) : sizes.tokens)),
        chunks(split(sizes.vocabulary, sizes.chunk)),
        logits(scratch(hidden, {token_tiles[0].size, padded_length(sizes.chunk)}, at::kFloat)),
        state(std::move(sums)) {}

  void compute_logits(Span tokens, Span chunk) const {
    matmul(corner(logits, tokens, chunk), tokens.of(hidden), chunk.of(weight).t(), false);
  }

  /// The part of a tile's buffer that is in use.
  static at::Tensor corner(const at::Tensor& buffer, Span tokens, Span chunk) {
    return buffer.as_strided({tokens.size, chunk.size}, buffer.strides());
  }

  LogitTile tile(Span tokens, Span chunk) const {
    return {.logits = logits.const_data_ptr<float>(),
            .tokens = tokens.size,
            .columns = chunk.size,
            .stride = logits.stride(0),
            .first = chunk.first,
            .vocabulary = weight.size(0),
            .labels = labels.const_data_ptr<int64_t>() + tokens.first,
            .temperature = temperature.const_data_ptr<float>() + tokens.first,
            .state = static_cast<SoftmaxState*>(state.data_ptr()) + tokens.first};
  }

  /// Walks all logits to fill `state`, and the two results unless they are null.
  void fold(const Queue& queue, float* logprobs, float* entropy) const {
    for (const Span tokens : token_tiles) {
      const int64_t skip = logprobs == nullptr ? 0 : tokens.first;
      for (const Span chunk : chunks) {
        compute_logits(tokens, chunk);
        launch_fold_logits(queue, tile(tokens, chunk), logprobs + skip, entropy + skip);
      }
    }
  }

  at::Tensor hidden, weight, labels, temperature;
  std::vector<Span> token_tiles, chunks;
  at::Tensor logits, state;
};

std::tuple<at::Tensor, at::Tensor, at::Tensor> forward(const at::Tensor& hidden,
                                                       const at::Tensor& weight,
                                                       const at::Tensor& labels,
                                                       const at::Tensor& temperature,
                                                       const ChunkSize& chunk_size) {
  const LmHeadSizes sizes = check_lm_head(hidden, weight, labels, temperature, chunk_size);
  const CallScope scope(hidden);
  announce_path(sizes.chunked ? "chunked" : "unchunked");
  const at::Tensor logprobs = temperature.new_empty({sizes.tokens});
  const at::Tensor entropy = temperature.new_empty({sizes.tokens});
  const at::Tensor sums = empty_sums(hidden);
  if (sizes.tokens > 0) {
    Head(scope.queue(), sizes, hidden, weight, labels, temperature, sums)
        .fold(scope.queue(), logprobs.data_ptr<float>(), entropy.data_ptr<float>());
  }
  return {logprobs, entropy, sums};
}

/// The power of two that keeps f16 gradients of logits in range; undefined for other dtypes.
at::Tensor f16_gradient_scale(const Queue& queue, const Head& head, const at::Tensor& grad) {
  if (head.hidden.scalar_type() != at::kHalf) return {};
  at::Tensor scale = grad.new_empty({1});
  launch_gradient_scale(
      queue, grad.const_data_ptr<float>(), head.temperature.const_data_ptr<float>(),
      head.labels.const_data_ptr<int64_t>(), grad.numel(), scale.data_ptr<float>());
  return scale;
}

std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& hidden, const at::Tensor& weight,
                                            const at::Tensor& labels, const at::Tensor& temperature,
                                            const at::Tensor& grad,
                                            const std::optional<at::Tensor>& kept,
                                            const ChunkSize& chunk_size) {
  const LmHeadSizes sizes =
      check_lm_head_backward(hidden, weight, labels, temperature, grad, kept, chunk_size);
  const CallScope scope(hidden);
  announce_path(sizes.chunked ? "chunked" : "unchunked");
  const at::Tensor grad_hidden = hidden.new_empty(hidden.sizes());
  const at::Tensor grad_weight = weight.new_empty(weight.sizes());
  if (sizes.tokens == 0) return {grad_hidden, grad_weight.zero_()};

  const Queue& queue = scope.queue();
  const DType dtype = dtype_of(hidden);
  const Head head(queue, sizes, hidden, weight, labels, temperature,
                  kept ? dense(*kept) : empty_sums(hidden));
  if (!kept) head.fold(queue, nullptr, nullptr);
  const bool logits_are_kept = !kept && head.chunks.size() == 1 && head.token_tiles.size() == 1;

  const at::Tensor upstream = grad.contiguous();
  const at::Tensor scale = f16_gradient_scale(queue, head, upstream);
  const float* scale_data = scale.defined() ? scale.const_data_ptr<float>() : nullptr;
  const auto round_into = [&](const at::Tensor& out, const at::Tensor& sums) {
    launch_round_gradient(queue, dtype, sums.const_data_ptr<float>(), out.numel(), scale_data,
                          out.data_ptr());
  };

  const at::Tensor grad_logits = hidden.new_empty(head.logits.sizes());
  const at::Tensor hidden_sums = scratch(hidden, hidden.sizes(), at::kFloat);
  const at::Tensor chunk_sums = scratch(hidden, {sizes.chunk, sizes.hidden}, at::kFloat);
  for (const Span chunk : head.chunks) {
    for (const Span tokens : head.token_tiles) {
      if (!logits_are_kept) head.compute_logits(tokens, chunk);
      launch_logit_gradient(queue, dtype, head.tile(tokens, chunk),
                            upstream.const_data_ptr<float>() + tokens.first, scale_data,
                            grad_logits.data_ptr());
      const at::Tensor g = Head::corner(grad_logits, tokens, chunk);
      matmul(tokens.of(hidden_sums), g, chunk.of(head.weight), chunk.first > 0);
      matmul(chunk_sums.narrow(0, 0, chunk.size), g.t(), tokens.of(head.hidden), tokens.first > 0);
    }
    round_into(chunk.of(grad_weight), chunk_sums);
  }
  round_into(grad_hidden, hidden_sums);
  return {grad_hidden, grad_weight};
}

}  // namespace

void register_lm_head(torch::Library& library) { register_lm_head_ops<forward, backward>(library); }

}  // namespace guardbit::cuda
