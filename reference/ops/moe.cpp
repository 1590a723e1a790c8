#include "reference/ops/moe.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

// Multiplies each (token, slot) row of h with its own expert's matrix.
Array routed_linear(const Array& h, const Operand& w, const Indices& ids) {
  std::map<int64_t, Indices> slots_of;
  for (int64_t slot = 0; slot < std::ssize(ids); ++slot) {
    if (ids[slot] != -1) slots_of[ids[slot]].push_back(slot);
  }
  const Array rows = reshape(h, {h.lines(), h.dim(-1)});
  Array out(h.evaluator, {h.lines(), w.dim(1)});
  for (const auto& [expert, slots] : slots_of) {
    put(out, slots, linear(*h.evaluator, take(rows, slots), w[expert]));
  }
  return reshape(std::move(out), {h.dim(0), h.dim(1), w.dim(1)});
}

}  // namespace

std::vector<Array> route(const Array& logits, int64_t k, std::string_view scoring,
                         bool renormalize) {
  if (k < 1 || k > logits.dim(1) || (scoring != "softmax" && scoring != "sigmoid")) {
    throw std::invalid_argument(
        fmt::format("cannot choose {} of {} experts by \"{}\"", k, logits.dim(1), scoring));
  }
  const Array scores = scoring == "softmax" ? softmax(logits) : sigmoid(logits);
  Array ids(logits.evaluator, {logits.dim(0), k});
  Array weights = ids;
  ids.distinct = true;
  Indices ranking(logits.dim(1));
  for (int64_t t = 0; t < logits.dim(0); ++t) {
    const auto logit = [&](int64_t expert) { return logits.line(t)[expert].value; };
    const std::span<const Tracked> score = scores.line(t);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::stable_sort(ranking, std::greater(), logit);
    for (int64_t slot = 0; slot < k; ++slot) {
      const int64_t chosen = ranking[slot];
      Indices right{chosen};
      bool near_tie = false;
      for (const int64_t rival : ranking) {
        const double gap = std::abs(score[rival].value - score[chosen].value);
        if (rival == chosen || gap > score[rival].radius + score[chosen].radius) continue;
        right.push_back(rival);
        near_tie |= logit(rival) != logit(chosen);
      }
      choose(ids, t * k + slot, near_tie ? right : Indices{chosen});
      weights.line(t)[slot] = score[chosen];
    }
  }
  return {ids, renormalize ? weights / sum(weights) : weights};
}

Array expert_matmul(const Array& h, const Operand& w, const Indices& ids) {
  return could_round("result",
                     routed_linear(may_round_scaled("h", h, /*subnormals=*/false), w, ids));
}

Array moe_ffn(const Array& x, const Operand& gate, const Operand& up, const Operand& down,
              const Indices& ids, const Array& weights) {
  const int64_t tokens = x.dim(0);
  const int64_t slots = weights.dim(1);
  const int64_t width = x.dim(1);
  const Array inputs = expand(reshape(x, {tokens, 1, width}), {tokens, slots, width});

  const Array gated = may_round("silu", silu(may_round("gate", routed_linear(inputs, gate, ids))));
  const Array raised = may_round("up", routed_linear(inputs, up, ids));
  const Array hidden = may_round_scaled("hidden", gated * raised, /*subnormals=*/true);
  const Array results = may_round("expert result", routed_linear(hidden, down, ids));
  const Array shares = may_round("routing weight", reshape(weights, {tokens, slots, 1}));
  const Array weighted = may_round("weighted result", results * shares);
  return reshape(narrow_sum("running sum", transpose(weighted, 1, 2)), {tokens, width});
}

}  // namespace guardbit::reference
