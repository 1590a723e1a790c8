#include "reference/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

// A kernel may scale q or the products, and round before or after it does.
Array scores_of(const Array& q, const Array& k) {
  const Array scale = constant(q, 1 / std::sqrt(q.dim(-1)));
  const Array scores = linear(could_round("scaled queries", q * scale), k);
  if (!q.evaluator->contract().allows("scores")) return could_round("scores", scores);
  return may_round("scores", may_round("unscaled scores", scores / scale) * scale);
}

// A kernel may divide by the sum of the probabilities as it rounded them, which is not quite 1.
Array average(const Array& probabilities, const Array& v) {
  Array mixed = could_round("weighted values", linear(probabilities, transpose(v, 2, 3)));
  const std::optional<Witness>& witness = v.evaluator->witness();
  if (witness && !witness->prefers("renormalising")) return mixed;
  return std::move(mixed) / sum(probabilities);
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const std::optional<Array>& mask) {
  Array hidden(q.evaluator, {q.dim(2), k.dim(2)});
  Array blind(q.evaluator, {q.dim(2), 1});
  for (int64_t i = 0; mask && i < hidden.lines(); ++i) {
    const auto is_false = [](const Tracked& x) { return Tracked{x.value == 0 ? 1.0 : 0.0}; };
    if (std::ranges::count(mask->line(i), 0, &Tracked::value) == hidden.dim(1)) {
      blind.data[i] = {1};
    } else {
      std::ranges::transform(mask->line(i), hidden.line(i).begin(), is_false);
    }
  }
  const Array scores = masked_fill(in_any_base(scores_of(q, k)), hidden, -kInfinity);
  const Array probabilities = may_round_unnormalised("probabilities", softmax(scores));
  return masked_fill(average(probabilities, v), blind, 0);
}

}  // namespace guardbit::reference
