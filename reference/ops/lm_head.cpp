#include "reference/ops/lm_head.h"

#include <fmt/format.h>
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/execution/tiles.h"
#include "reference/softmax.h"

namespace guardbit::reference {
namespace {

// How many logits are held at a time, and how many of them pass through a softmax at a time.
constexpr int64_t kHeldLogits = 1 << 21;
constexpr int64_t kLiveLogits = 1 << 16;
// A product reads the weight once for this many tokens at no more cost than for one.
constexpr int64_t kFewestTokens = 16;

Array column(const Array& x) { return reshape(x, {x.size(), 1}); }

// The results for some tokens, from their logits and the number of the first.
using FromLogits = std::function<std::vector<Array>(const Array& logits, int64_t first)>;

// A kernel may round the logits before the temperature is applied, after it, or both.
std::vector<Array> with_logits(const Array& hidden, const Operand& weight, const Array& temperature,
                               const FromLogits& formula) {
  for (const Tracked& t : temperature.data) {
    if (!(t.value > 0))
      throw std::invalid_argument(fmt::format("a temperature is {}, not positive", t.value));
  }
  const Array temperatures = column(temperature);
  const int64_t words = std::max<int64_t>(1, weight.dim(0));
  const auto some_tokens = [&](Evaluator& outer, int64_t start, int64_t stop) {
    const Array products = linear(outer, rows_for(outer, hidden, start, stop), weight);
    const Tiling tiling{stop - start, std::max<int64_t>(1, kLiveLogits / words)};
    return in_tiles(outer, tiling, [&](Evaluator& e, int64_t first, int64_t last) {
      Array logits = may_round("logits", rows_for(e, products, first, last));
      const Array t = rows_for(e, temperatures, start + first, start + last);
      return formula(may_round("scaled logits", std::move(logits) / t), start + first);
    });
  };
  const int64_t step = std::max(kFewestTokens, kHeldLogits / words);
  return in_tiles(*hidden.evaluator, {.rows = hidden.dim(0), .step = step, .parallel = false},
                  some_tokens);
}

// The element of each token's row that its label names.
Tracked& labelled(Array& x, int64_t token, int64_t label) {
  if (label < 0 || label >= x.dim(1)) {
    throw std::out_of_range(fmt::format("label {} is outside [0, {})", label, x.dim(1)));
  }
  return x.line(token)[label];
}

}  // namespace

std::vector<Array> lm_head(const Array& hidden, const Operand& weight, const Indices& labels,
                           const Array& temperature) {
  return with_logits(hidden, weight, temperature, [&](const Array& logits, int64_t first) {
    Array all = log_softmax(logits);
    Array logprobs(logits.evaluator, {logits.dim(0)});
    for (int64_t t = 0; t < logprobs.size(); ++t) {
      const int64_t label = labels[first + t];
      if (label != kIgnoredLabel) logprobs.data[t] = labelled(all, t, label);
    }
    return std::vector{could_round("results", logprobs),
                       could_round("results", reshape(entropy(logits), logprobs.shape))};
  });
}

std::vector<Array> lm_head_backward(const Array& hidden, const Operand& weight,
                                    const Indices& labels, const Array& temperature,
                                    const Array& grad) {
  const auto logits_gradient = [&](const Array& logits, int64_t first) {
    const auto own = [&](const Array& x) {
      return column(rows_for(*logits.evaluator, x, first, first + logits.dim(0)));
    };
    const Array probabilities = could_round("probabilities", softmax(logits));
    Array one_hot(logits.evaluator, probabilities.shape);
    Array upstream = own(grad);
    for (int64_t t = 0; t < upstream.size(); ++t) {
      if (labels[first + t] == kIgnoredLabel) {
        upstream.data[t] = {};
      } else {
        labelled(one_hot, t, labels[first + t]) = {1};
      }
    }
    Array scaled =
        may_round("scaled logits' gradient", (std::move(one_hot) - probabilities) * upstream);
    return results(may_round("logits' gradient", std::move(scaled) / own(temperature)));
  };
  const Array d_logits = std::move(with_logits(hidden, weight, temperature, logits_gradient)[0]);
  Evaluator& evaluator = *hidden.evaluator;
  return results(linear(evaluator, d_logits, weight.transposed()),
                 linear(evaluator, Operand(d_logits).transposed(), Operand(hidden).transposed()));
}

}  // namespace guardbit::reference
