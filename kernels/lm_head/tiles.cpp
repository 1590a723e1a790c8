#include "kernels/lm_head/tiles.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/bf16_product.h"
#include "kernels/lm_head/simd.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

constexpr int64_t kTokenTile = 1024;

// A run of tokens or of vocabulary entries.
struct Rows {
  int64_t first;
  int64_t count;

  at::Tensor of(const at::Tensor& tensor) const { return tensor.narrow(0, first, count); }
};

std::vector<Rows> split_rows(int64_t total, int64_t length) {
  std::vector<Rows> runs;
  for (int64_t first = 0; first < total; first += length) {
    runs.push_back({first, std::min(length, total - first)});
  }
  return runs;
}

// The per-token arguments as columns [t, 1], and how the logits are tiled.
struct Tiling {
  Tiling(const LmHeadSizes& sizes, const at::Tensor& all_labels, const at::Tensor& all_temperatures)
      : labels(all_labels.contiguous().unsqueeze(1)),
        ignored(labels.eq(kIgnoredLabel)),
        tiles(split_rows(sizes.tokens, sizes.chunked ? kTokenTile : sizes.tokens)),
        chunks(split_rows(sizes.vocabulary, sizes.chunk)) {
    const at::Tensor given = all_temperatures.contiguous().unsqueeze(1);
    const at::Tensor known = labels.ge(0).logical_and(labels.lt(sizes.vocabulary));
    const at::Tensor valid = known.logical_or(ignored).logical_and(given.gt(0));
    temperature = given.masked_fill(valid.logical_not(), std::numeric_limits<float>::quiet_NaN());
  }

  // Each token's label as a safe column of this chunk, and whether the label is elsewhere.
  std::pair<at::Tensor, at::Tensor> find_labels(Rows tile, Rows chunk) const {
    const at::Tensor wanted = tile.of(labels).sub(chunk.first);
    const at::Tensor column = wanted.clamp(0, chunk.count - 1);
    return {column, column.ne(wanted)};
  }

  at::Tensor labels;
  at::Tensor ignored;
  // NaN for an invalid token, whose results then all become NaN.
  at::Tensor temperature;
  std::vector<Rows> tiles;
  std::vector<Rows> chunks;
};

// f32 memory that one tile after another uses: fresh pages would cost a fifth of the time.
class Scratch {
 public:
  explicit Scratch(const at::Tensor& like) : options_(like.options().dtype(at::kFloat)) {}

  // A dense matrix in the place of the last one. The first must be the largest.
  at::Tensor matrix(int64_t rows, int64_t columns) {
    if (!memory_.defined()) memory_ = at::empty({rows * columns}, options_);
    return memory_.narrow(0, 0, rows * columns).view({rows, columns});
  }

 private:
  at::TensorOptions options_;
  at::Tensor memory_;
};

// Computes tiles of logits, each in the memory of the one before.
class Logits {
 public:
  Logits(const at::Tensor& hidden, at::Tensor weight)
      : in_bf16_(multiplies_in_bf16(weight)),
        inputs_(in_bf16_ ? hidden.to(at::kBFloat16).contiguous() : dense_f32(hidden)),
        weight_(std::move(weight)),
        widened_(weight_),
        tile_(weight_) {}

  // A chunk of the weight as `of` takes it.
  at::Tensor operand(Rows chunk) { return in_bf16_ ? chunk.of(weight_) : weights(chunk); }

  // A chunk of the weight in dense f32, valid until the next is asked for.
  at::Tensor weights(Rows chunk) {
    if (weight_.scalar_type() == at::kFloat) return dense_f32(chunk.of(weight_));
    return widened_.matrix(chunk.count, weight_.size(1)).copy_(chunk.of(weight_));
  }

  at::Tensor of(Rows tile, const at::Tensor& operand) {
    at::Tensor logits = tile_.matrix(tile.count, operand.size(0));
    if (!in_bf16_) return at::mm_out(logits, tile.of(inputs_), operand.t());
    multiply_bf16(tile.of(inputs_), operand, logits);
    return logits;
  }

 private:
  bool in_bf16_;
  at::Tensor inputs_;
  at::Tensor weight_;
  Scratch widened_;
  Scratch tile_;
};

SoftmaxSummary empty_summary(int64_t tokens, at::TensorOptions f32) {
  return {at::full({tokens, 1}, kLowestMaximum, f32), at::zeros({tokens, 1}, f32),
          at::zeros({tokens, 1}, f32)};
}

// The same sums, taken from a maximum that is no lower.
SoftmaxSummary rebased(const SoftmaxSummary& summary, const at::Tensor& maximum) {
  const at::Tensor drop = summary.maximum.sub(maximum).clamp_min_(kVanishingLogit);
  const at::Tensor shrink = drop.exp();
  return {maximum, summary.sum.mul(shrink),
          summary.sum.mul(drop).add_(summary.moment).mul_(shrink)};
}

void merge_into(const SoftmaxSummary& total, Rows tile, const SoftmaxSummary& part) {
  const SoftmaxSummary rows{tile.of(total.maximum), tile.of(total.sum), tile.of(total.moment)};
  const at::Tensor maximum = rows.maximum.maximum(part.maximum);
  const SoftmaxSummary a = rebased(rows, maximum);
  const SoftmaxSummary b = rebased(part, maximum);
  rows.maximum.copy_(maximum);
  rows.sum.copy_(a.sum.add(b.sum));
  rows.moment.copy_(a.moment.add(b.moment));
}

// Summarises each token's whole softmax, showing every tile of z to `visit` on the way.
template <class Visit>
SoftmaxSummary summarise_all(const TileOps& ops, const Tiling& tiling, Logits& logits,
                             Visit visit) {
  SoftmaxSummary total = empty_summary(tiling.temperature.size(0), tiling.temperature.options());
  for (const Rows chunk : tiling.chunks) {
    const at::Tensor operand = logits.operand(chunk);
    for (const Rows tile : tiling.tiles) {
      const at::Tensor z = logits.of(tile, operand);
      merge_into(total, tile, ops.summarise(z, tile.of(tiling.temperature)));
      visit(tile, chunk, z);
    }
  }
  return total;
}

}  // namespace

std::tuple<at::Tensor, at::Tensor> run_lm_head(const TileOps& ops, const LmHeadSizes& sizes,
                                               const at::Tensor& hidden, const at::Tensor& weight,
                                               const at::Tensor& labels,
                                               const at::Tensor& temperature) {
  const Tiling tiling(sizes, labels, temperature);
  Logits logits(hidden, weight);
  const at::Tensor label_z = at::zeros({sizes.tokens, 1}, temperature.options());
  const SoftmaxSummary softmax =
      summarise_all(ops, tiling, logits, [&](Rows tile, Rows chunk, const at::Tensor& z) {
        const auto [column, elsewhere] = tiling.find_labels(tile, chunk);
        tile.of(label_z).add_(z.gather(1, column).masked_fill_(elsewhere, 0));
      });
  const at::Tensor log_sum = softmax.sum.log();
  const at::Tensor logprobs =
      label_z.sub_(softmax.maximum).sub_(log_sum).masked_fill_(tiling.ignored, 0);
  const at::Tensor entropy = log_sum.sub(softmax.moment.div(softmax.sum));
  return {logprobs.squeeze(1), entropy.squeeze(1)};
}

std::tuple<at::Tensor, at::Tensor> run_lm_head_backward(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature,
    const at::Tensor& grad) {
  Tiling tiling(sizes, labels, temperature);
  // Whatever an ignored token holds, NaN included, must not reach the weight's gradient.
  tiling.temperature.masked_fill_(tiling.ignored, 1);
  const at::Tensor inputs = dense_f32(hidden).masked_fill(tiling.ignored, 0);

  Logits logits(inputs, weight);
  const bool one_tile = tiling.tiles.size() == 1 && tiling.chunks.size() == 1;
  at::Tensor only_z;
  const SoftmaxSummary softmax =
      summarise_all(ops, tiling, logits, [&](Rows, Rows, const at::Tensor& z) {
        if (one_tile) only_z = z;
      });
  // The gradient of the logits is upstream * (one_hot(label) - softmax(z)).
  const at::Tensor upstream =
      grad.unsqueeze(1).div(tiling.temperature).masked_fill_(tiling.ignored, 0);
  const at::Tensor factor = upstream.div(softmax.sum).neg_();

  const at::Tensor grad_hidden = at::zeros(hidden.sizes(), inputs.options());
  const at::Tensor grad_weight = at::empty(weight.sizes(), weight.options());
  Scratch chunk_gradient(weight);
  for (const Rows chunk : tiling.chunks) {
    const at::Tensor operand = logits.operand(chunk);
    const at::Tensor weights =
        operand.scalar_type() == at::kFloat ? operand : logits.weights(chunk);
    const at::Tensor grad_weights = chunk_gradient.matrix(chunk.count, sizes.hidden).zero_();
    for (const Rows tile : tiling.tiles) {
      const at::Tensor grad_logits =
          one_tile ? only_z : logits.of(tile, operand).div_(tile.of(tiling.temperature));
      ops.exponentiate(grad_logits, tile.of(softmax.maximum), tile.of(factor));
      const auto [column, elsewhere] = tiling.find_labels(tile, chunk);
      grad_logits.scatter_add_(1, column, tile.of(upstream).masked_fill(elsewhere, 0));
      grad_logits.masked_fill_(tile.of(tiling.ignored), 0);
      tile.of(grad_hidden).addmm_(grad_logits, weights);
      grad_weights.addmm_(grad_logits.t(), tile.of(inputs));
    }
    chunk.of(grad_weight).copy_(grad_weights);
  }
  return {grad_hidden.masked_fill_(tiling.ignored, 0).to(hidden.scalar_type()), grad_weight};
}

}  // namespace guardbit
