#include "reference/ops/lm_head.h"

#include <format>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

Array column(const Array& x) { return reshape(x, {x.size(), 1}); }

// A kernel may round the logits before the temperature is applied, after it, or both.
Array logits_of(const Array& hidden, const Array& weight, const Array& temperature) {
  for (const Tracked& t : temperature.data) {
    if (!(t.value > 0))
      throw std::invalid_argument(std::format("a temperature is {}, not positive", t.value));
  }
  const Array logits = may_round("logits", linear(hidden, weight));
  return may_round("scaled logits", logits / column(temperature));
}

// The element of each token's row that its label names.
Tracked& labelled(Array& x, int64_t token, int64_t label) {
  if (label < 0 || label >= x.dim(1)) {
    throw std::out_of_range(std::format("label {} is outside [0, {})", label, x.dim(1)));
  }
  return x.line(token)[label];
}

}  // namespace

std::vector<Array> lm_head(const Array& hidden, const Array& weight, const Indices& labels,
                           const Array& temperature) {
  const Array logits = logits_of(hidden, weight, temperature);
  Array all = log_softmax(logits);
  Array logprobs(hidden.evaluator, {hidden.dim(0)});
  for (int64_t t = 0; t < logprobs.size(); ++t) {
    if (labels[t] != kIgnoredLabel) logprobs.data[t] = labelled(all, t, labels[t]);
  }
  return {could_round("results", logprobs),
          could_round("results", reshape(entropy(logits), logprobs.shape))};
}

std::vector<Array> lm_head_backward(const Array& hidden, const Array& weight, const Indices& labels,
                                    const Array& temperature, const Array& grad) {
  const Array probabilities =
      could_round("probabilities", softmax(logits_of(hidden, weight, temperature)));
  Array one_hot(hidden.evaluator, probabilities.shape);
  Array upstream = column(grad);
  for (int64_t t = 0; t < upstream.size(); ++t) {
    if (labels[t] == kIgnoredLabel) {
      upstream.data[t] = {};
    } else {
      labelled(one_hot, t, labels[t]) = {1};
    }
  }
  const Array scaled = may_round("scaled logits' gradient", (one_hot - probabilities) * upstream);
  const Array d_logits = may_round("logits' gradient", scaled / column(temperature));
  return {linear(d_logits, transpose(weight, 0, 1)),
          linear(transpose(d_logits, 0, 1), transpose(hidden, 0, 1))};
}

}  // namespace guardbit::reference
