#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/ggml/ops.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference::ggml {
namespace {

void require_terms(const Array& x, const Matrices& w) {
  if (x.dim(-1) != w.shape()[2]) {
    throw std::invalid_argument(fmt::format("rows of {} numbers cannot be multiplied by rows of {}",
                                            x.dim(-1), w.shape()[2]));
  }
}

// x[M, B, G, R, K] as [B × G, M × R, K].
Array grouped_rows(const Array& x) {
  const int64_t groups = x.dim(1) * x.dim(2);
  const Array rows = transpose(reshape(x, {x.dim(0), groups, x.dim(3), x.dim(4)}), 0, 1);
  return reshape(rows, {groups, x.dim(0) * x.dim(3), x.dim(4)});
}

// multiply(grouped_rows(x)), with its tokens first again.
template <typename Multiply>
Array by_group(const Array& x, Multiply multiply) {
  const int64_t tokens = x.dim(0);
  const int64_t groups = x.dim(1) * x.dim(2);
  const Array out = multiply(grouped_rows(x));
  return reshape(transpose(reshape(out, {groups, tokens, x.dim(3), out.dim(-1)}), 0, 1),
                 {tokens, x.dim(1), x.dim(2), x.dim(3), out.dim(-1)});
}

Array as_stored(Array result) {
  if (!result.evaluator->contract().allows(kNarrowResult)) return result;
  return may_round_to(kBFloat16, "result", std::move(result));
}

bool takes_block_sums(const Array& x) {
  const std::optional<Witness>& witness = x.evaluator->witness();
  return x.evaluator->contract().allows(kBlockSums) && x.dim(-1) % 32 == 0 &&
         (!witness || witness->takes(kBlockSums));
}

bool records_sums(const Evaluator& evaluator) {
  return !evaluator.witness() && evaluator.contract().allows(kNarrowSums);
}

// [heads, 1]. The slopes of the largest power of two come first, and the rest lie between them.
Array alibi_slopes(const Array& like, int64_t heads, double max_bias) {
  const auto most = static_cast<int64_t>(std::bit_floor<uint64_t>(heads));
  Array slopes(like.evaluator, {heads, 1});
  for (int64_t h = 0; h < heads; ++h) {
    const Array base = pow(2, constant(like, -max_bias / most / (h < most ? 1 : 2)));
    slopes.data[h] = pow(base, h < most ? h + 1 : 2 * (h - most) + 1).data[0];
  }
  return slopes;
}

Array with_mask(Array scores, const Softening& how) {
  if (!how.mask) return scores;
  if (how.mask->dim(-1) != scores.dim(-1))
    throw std::invalid_argument("the mask must have a number for each score of a row");
  const Array mask = reshape(*how.mask, {scores.dim(0), 1, 1, scores.dim(-1)});
  if (how.max_bias <= 0) return std::move(scores) + mask;
  const Array slopes = alibi_slopes(mask, scores.dim(2), how.max_bias);
  return std::move(scores) + slopes * mask;
}

Array probabilities_of(Array scores, const std::optional<Array>& sinks) {
  const int64_t width = scores.dim(-1);
  if (sinks) {
    scores = concat(scores, expand(reshape(*sinks, {1, 1, sinks->size(), 1}),
                                   {scores.dim(0), scores.dim(1), scores.dim(2), 1}));
  }
  for (int64_t i = 0; i < scores.lines(); ++i) {
    if (std::ranges::count(scores.line(i), -kInfinity, &Tracked::value) == scores.dim(-1))
      throw std::invalid_argument("a whole row is masked, and ggml promises no result for that");
  }
  return slice(softmax(in_any_base(std::move(scores))), -1, 0, width);
}

// A backend may scale q before it rounds it, and then rounds the scale too.
Array scores_of(const Array& q, const Array& keys, double scale) {
  const Array factor = constant(q, scale);
  const Array scaled = could_round_to_float16("scaled q", may_narrow("q", q) * factor);
  Array scores = by_group(scaled, [&](const Array& x) { return product(x, keys, kNarrowScores); });
  if (!q.evaluator->contract().allows("scaled q to float16")) return scores;
  return std::move(scores) * (may_round_to(kFloat16, "scale", exact(factor)) / exact(factor));
}

void record_unnormalised_sums(const Array& probabilities, const Array& values) {
  Array weights = exact(probabilities);
  for (int64_t i = 0; i < weights.lines(); ++i) {
    const double top = std::ranges::max(weights.line(i), {}, &Tracked::value).value;
    for (Tracked& weight : weights.line(i)) weight.value /= top > 0 ? top : 1;
  }
  weights.evaluator->record(
      kUnnormalisedSum, by_group(weights, [&](const Array& x) { return largest_sums(x, values); }));
}

}  // namespace

Array mul_mat(const Array& x, const Matrices& w) {
  require_terms(x, w);
  Evaluator& evaluator = *x.evaluator;
  const Array weights = w.decode_all(evaluator, "w");
  const Array narrowed = may_narrow("x", x);
  Array out = by_group(narrowed, [&](const Array& rows) {
    Array sums = product(rows, weights, kNarrowSums);
    if (!takes_block_sums(x)) return sums;
    return sums + error_of_block_sums(grouped_rows(x), rows, w.subtracted(evaluator, w.all()));
  });
  if (records_sums(evaluator)) {
    evaluator.record(kLargestSum,
                     by_group(x, [&](const Array& rows) { return largest_sums(rows, weights); }));
  }
  return as_stored(std::move(out));
}

Array mul_mat_id(const Array& x, const Matrices& w, const Array& ids) {
  require_terms(x, w);
  Evaluator& evaluator = *x.evaluator;
  const int64_t tokens = ids.dim(0);
  const int64_t used = ids.dim(1);
  if (x.dim(1) != 1 && x.dim(1) != used)
    throw std::invalid_argument("x must have one row for each token, or for each of its experts");
  std::map<int64_t, Indices> slots_of;
  for (int64_t slot = 0; const int64_t id : indices_of(ids)) {
    Indices& slots = slots_of[id];
    if (id < 0 || id >= w.shape()[0] || (!slots.empty() && slots.back() / used == slot / used)) {
      throw std::invalid_argument(
          fmt::format("a token's ids must be different numbers from 0 to {}", w.shape()[0] - 1));
    }
    slots.push_back(slot++);
  }

  const auto by_slot = [&](const Array& of) {
    return reshape(expand(of, {tokens, used, x.dim(2)}), {tokens * used, x.dim(2)});
  };
  const Array given = by_slot(x);
  const Array rows = by_slot(may_narrow("x", x));
  Array out(&evaluator, {tokens * used, w.shape()[1]});
  Array sums = out;
  for (const auto& [expert, slots] : slots_of) {
    const Array weights = select(w.decode(evaluator, "w", {expert}), 0);
    Array part = product(take(rows, slots), weights, kNarrowSums);
    if (takes_block_sums(x)) {
      part = part + error_of_block_sums(take(given, slots), take(rows, slots),
                                        select(w.subtracted(evaluator, {expert}), 0));
    }
    put(out, slots, part);
    if (records_sums(evaluator)) put(sums, slots, largest_sums(take(rows, slots), weights));
  }
  const Shape shape{tokens, used, w.shape()[1]};
  evaluator.record(kLargestSum, reshape(std::move(sums), shape));
  return as_stored(reshape(std::move(out), shape));
}

Array soft_max(const Array& x, const Softening& how) {
  return probabilities_of(with_mask(x * constant(x, how.scale), how), how.sinks);
}

Array flash_attn_ext(const Array& q, const Matrices& k, const Matrices& v, double softcap,
                     const Softening& how) {
  require_terms(q, k);
  Evaluator& evaluator = *q.evaluator;
  Array scores =
      scores_of(q, k.decode_all(evaluator, "k"), how.scale / (softcap != 0 ? softcap : 1));
  const Shape grouped = scores.shape;
  scores = reshape(std::move(scores), {q.dim(0), q.dim(1), q.dim(2) * q.dim(3), grouped.back()});
  if (softcap != 0) scores = tanh(std::move(scores)) * constant(q, softcap);
  scores = with_mask(std::move(scores), how);
  if (evaluator.contract().allows(kNarrowScores))
    scores = may_round_to(kFloat16, "scores", std::move(scores));

  Array probabilities = reshape(probabilities_of(std::move(scores), how.sinks), grouped);
  const Array values = transpose(v.decode_all(evaluator, "v"), 1, 2);
  if (records_sums(evaluator)) record_unnormalised_sums(probabilities, values);
  if (evaluator.contract().allows("probabilities to float16"))
    probabilities = may_round_unnormalised(kFloat16, "probabilities", std::move(probabilities));
  return by_group(probabilities, [&](const Array& x) { return product(x, values, kNarrowSums); });
}

}  // namespace guardbit::reference::ggml
