#include "kernels/lm_head/tiles.h"

#include <ATen/ops/cat.h>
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

// Memory that one tile after another uses: fresh pages would cost a fifth of the time.
class Scratch {
 public:
  Scratch(const at::Tensor& beside, at::ScalarType dtype)
      : options_(beside.options().dtype(dtype)) {}

  // A dense matrix in the place of the last one. The first must be the largest.
  at::Tensor matrix(int64_t rows, int64_t columns) {
    if (!memory_.defined()) memory_ = at::empty({rows * columns}, options_);
    return memory_.narrow(0, 0, rows * columns).view({rows, columns});
  }

 private:
  at::TensorOptions options_;
  at::Tensor memory_;
};

// The matrix products, into f32. Their operands are in bf16 where the CPU multiplies that, and
// otherwise in f32. A result lasts until the same method is called again.
class Products {
 public:
  Products(const at::Tensor& hidden, at::Tensor weight)
      : in_bf16_(multiplies_in_bf16(weight)),
        inputs_(in_bf16_ ? hidden.to(at::kBFloat16).contiguous() : dense_f32(hidden)),
        weight_(std::move(weight)),
        widened_(weight_, at::kFloat),
        logits_(weight_, at::kFloat),
        narrowed_(weight_, at::kBFloat16) {}

  at::Tensor inputs(Rows tile) const { return tile.of(inputs_); }

  at::Tensor weights(Rows chunk) {
    if (in_bf16_) return chunk.of(weight_);
    if (weight_.scalar_type() == at::kFloat) return dense_f32(chunk.of(weight_));
    return widened_.matrix(chunk.count, weight_.size(1)).copy_(chunk.of(weight_));
  }

  at::Tensor logits(Rows tile, const at::Tensor& weights) {
    at::Tensor out = logits_.matrix(tile.count, weights.size(0));
    if (!in_bf16_) return at::mm_out(out, inputs(tile), weights.t());
    multiply_bf16(inputs(tile), weights, out);
    return out;
  }

  at::Tensor as_operand(const at::Tensor& tile) {
    return in_bf16_ ? narrowed_.matrix(tile.size(0), tile.size(1)).copy_(tile) : tile;
  }

  // out = a · b, or out += a · b.
  void multiply(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool adds) const {
    if (in_bf16_) return multiply_bf16_in_panels(a, b.t(), out, adds);
    (adds ? out : out.zero_()).addmm_(a, b);
  }

 private:
  bool in_bf16_;
  at::Tensor inputs_;
  at::Tensor weight_;
  Scratch widened_;
  Scratch logits_;
  Scratch narrowed_;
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
SoftmaxSummary summarise_all(const TileOps& ops, const Tiling& tiling, Products& products,
                             Visit visit) {
  SoftmaxSummary total = empty_summary(tiling.temperature.size(0), tiling.temperature.options());
  for (const Rows chunk : tiling.chunks) {
    const at::Tensor weights = products.weights(chunk);
    for (const Rows tile : tiling.tiles) {
      const at::Tensor z = products.logits(tile, weights);
      merge_into(total, tile, ops.summarise(z, tile.of(tiling.temperature)));
      visit(tile, chunk, z);
    }
  }
  return total;
}

// The summary, and z at each token's label.
std::pair<SoftmaxSummary, at::Tensor> summarise_with_labels(const TileOps& ops,
                                                            const Tiling& tiling,
                                                            Products products) {
  at::Tensor label_z = at::zeros(tiling.temperature.sizes(), tiling.temperature.options());
  SoftmaxSummary softmax =
      summarise_all(ops, tiling, products, [&](Rows tile, Rows chunk, const at::Tensor& z) {
        const auto [column, elsewhere] = tiling.find_labels(tile, chunk);
        tile.of(label_z).add_(z.gather(1, column).masked_fill_(elsewhere, 0));
      });
  return {std::move(softmax), std::move(label_z)};
}

}  // namespace

std::tuple<at::Tensor, at::Tensor, at::Tensor> run_lm_head(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature) {
  const Tiling tiling(sizes, labels, temperature);
  const auto [softmax, label_z] = summarise_with_labels(ops, tiling, {hidden, weight});
  const at::Tensor sums = at::cat({softmax.maximum, softmax.sum, softmax.moment, label_z}, 1);
  const at::Tensor log_sum = softmax.sum.log();
  const at::Tensor logprobs =
      label_z.sub_(softmax.maximum).sub_(log_sum).masked_fill_(tiling.ignored, 0);
  const at::Tensor entropy = log_sum.sub(softmax.moment.div(softmax.sum));
  return {logprobs.squeeze(1), entropy.squeeze(1), sums};
}

std::tuple<at::Tensor, at::Tensor> run_lm_head_backward(
    const TileOps& ops, const LmHeadSizes& sizes, const at::Tensor& hidden,
    const at::Tensor& weight, const at::Tensor& labels, const at::Tensor& temperature,
    const at::Tensor& grad, const std::optional<at::Tensor>& sums) {
  Tiling tiling(sizes, labels, temperature);
  // Whatever an ignored token holds, NaN included, must not reach the weight's gradient.
  tiling.temperature.masked_fill_(tiling.ignored, 1);
  Products products(dense_f32(hidden).masked_fill(tiling.ignored, 0), weight);

  at::Tensor only_z;
  const auto keep_only_tile = [&](Rows, Rows, const at::Tensor& z) {
    if (tiling.tiles.size() == 1 && tiling.chunks.size() == 1) only_z = z;
  };
  const SoftmaxSummary softmax =
      sums ? SoftmaxSummary{sums->narrow(1, 0, 1).contiguous(), sums->narrow(1, 1, 1), {}}
           : summarise_all(ops, tiling, products, keep_only_tile);
  // The gradient of the logits is upstream * (one_hot(label) - softmax(z)).
  const at::Tensor upstream =
      grad.unsqueeze(1).div(tiling.temperature).masked_fill_(tiling.ignored, 0);
  const at::Tensor factor = upstream.div(softmax.sum).neg_();

  const at::Tensor grad_hidden = at::empty(hidden.sizes(), upstream.options());
  const at::Tensor grad_weight = at::empty(weight.sizes(), weight.options());
  Scratch chunk_gradient(weight, at::kFloat);
  for (const Rows chunk : tiling.chunks) {
    const at::Tensor weights = products.weights(chunk);
    const at::Tensor grad_weights = chunk_gradient.matrix(chunk.count, sizes.hidden);
    if (tiling.tiles.empty()) grad_weights.zero_();
    for (const Rows tile : tiling.tiles) {
      const at::Tensor values = only_z.defined() ? only_z : products.logits(tile, weights);
      ops.exponentiate(values,
                       {only_z.defined() ? at::Tensor() : tile.of(tiling.temperature),
                        tile.of(softmax.maximum), tile.of(factor), tile.of(tiling.ignored)});
      const auto [column, elsewhere] = tiling.find_labels(tile, chunk);
      values.scatter_add_(1, column, tile.of(upstream).masked_fill(elsewhere, 0));
      const at::Tensor grad_logits = products.as_operand(values);
      products.multiply(tile.of(grad_hidden), grad_logits, weights, /*adds=*/chunk.first > 0);
      products.multiply(grad_weights, grad_logits.t(), products.inputs(tile),
                        /*adds=*/tile.first > 0);
    }
    chunk.of(grad_weight).copy_(grad_weights);
  }
  return {grad_hidden.masked_fill_(tiling.ignored, 0).to(hidden.scalar_type()), grad_weight};
}

}  // namespace guardbit
