#include "reference/softmax.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/execution/stop.h"
#include "reference/sums.h"

// Each function here first runs the usual float32 recipe on exact logits, which gives the value
// and the cost of the arithmetic, and then adds what the logits' own errors do to the result.

namespace guardbit::reference {
namespace {

using Line = std::span<const Tracked>;

Array line_maximum(const Array& x) {
  Shape shape = x.shape;
  shape.back() = 1;
  Array out(x.evaluator, shape);
  for (int64_t i = 0; i < x.lines(); ++i) {
    out.data[i] = {std::ranges::max(x.line(i), {}, &Tracked::value).value};
  }
  return out;
}

struct Chance {
  double probability;
  double logprob;
};

// The odds against an element, (1 - p) / p, as share·e^gap. The share is at least 1, or else 0.
struct Odds {
  double share;
  double gap;

  double value() const { return share * std::exp(gap); }
  double probability() const { return 1 / (1 + value()); }
  double logprob() const { return chance().logprob; }
  Chance chance() const {
    const double odds = value();
    // Where the odds overflow, the 1 beside them is nothing. From 1 on, log is as good as log1p.
    const double surprise = std::isinf(odds) ? gap + std::log(share)
                            : odds >= 1      ? std::log(1 + odds)
                                             : std::log1p(odds);
    return {1 / (1 + odds), -surprise};
  }
};

// The odds against every element when it alone moves by `direction` times its `distance`, and all
// the others move the opposite way: the furthest that it can go.
template <typename Distance>
std::vector<Odds> extreme_odds(Line x, Distance distance, double direction) {
  stop_if_due();
  std::vector<double> rivals(x.size());
  std::vector<Odds> odds(x.size());
  for (size_t j = 0; j < x.size(); ++j) {
    const double move = direction * std::invoke(distance, x[j]);
    rivals[j] = x[j].value - move;
    odds[j].gap = -(x[j].value + move);
  }

  // The leader's rivals are summed apart: taking it out of the total would cancel them away.
  const size_t leader = std::ranges::max_element(rivals) - rivals.begin();
  const double top = std::exchange(rivals[leader], -kInfinity);
  const double second = std::ranges::max(rivals);
  double rest = 0;
  for (double& rival : rivals) {
    rival = rival == -kInfinity ? 0 : std::exp(rival - second);
    rest += rival;
  }

  const double to_top = std::exp(second - top);
  for (size_t j = 0; j < x.size(); ++j) {
    odds[j] = j == leader ? Odds{rest, odds[j].gap + second}
                          : Odds{1 + (rest - rivals[j]) * to_top, odds[j].gap + top};
  }
  return odds;
}

// The odds against each element of a line where its probability is lowest, and where highest.
struct Spread {
  std::vector<Odds> low;
  std::vector<Odds> high;

  template <typename Distance>
  Spread(Line x, Distance distance)
      : low(extreme_odds(x, distance, -1)), high(extreme_odds(x, distance, 1)) {}
};

// Slopes are taken a standard deviation uphill, since errors may be too large for exp to be linear.
double deviation(const Tracked& x) { return x.likely() / 3; }

// Adds to log-probabilities y what the errors of the logits x do to them.
void add_logit_errors(Line x, std::span<Tracked> y) {
  const Spread worst(x, &Tracked::radius);
  const Spread typical(x, deviation);
  // dy[i]/dx[j] is 1 - p[i] for j = i, and -p[j] otherwise.
  std::vector<double> through_sum(x.size());
  double all = 0;
  for (size_t j = 0; j < x.size(); ++j) {
    const double p = typical.high[j].probability();
    all += through_sum[j] = p * p * x[j].variance;
  }
  for (size_t j = 0; j < x.size(); ++j) {
    const double own = 1 / (1 + 1 / typical.low[j].value());
    const double up = worst.high[j].logprob() - y[j].value;
    const double down = y[j].value - worst.low[j].logprob();
    // Two rivals that may be anything give no number, which std::max would pass over.
    const double reach = std::isnan(down) ? kInfinity : std::max(up, down);
    y[j] = settle({y[j].value, y[j].radius + std::abs(reach),
                   y[j].variance + own * own * x[j].variance + (all - through_sum[j])});
  }
}

// Adds to the entropy h what the errors of the logits x do to it.
void add_logit_errors(Line x, Tracked& h) {
  const std::vector<Odds> unmoved = extreme_odds(x, [](const Tracked&) { return 0.0; }, 0);
  const Spread worst(x, &Tracked::radius);
  const Spread typical(x, deviation);
  for (size_t j = 0; j < x.size(); ++j) {
    if (x[j].value == -kInfinity) continue;
    const Chance own = unmoved[j].chance();
    const Chance low = worst.low[j].chance();
    const Chance high = worst.high[j].chance();
    // The entropy is the sum of these terms, which peak at a log-probability of -1.
    const auto term = [](const Chance& s) { return -s.logprob * s.probability; };
    const double peak = high.logprob < -1  ? term(high)
                        : low.logprob > -1 ? term(low)
                                           : 1 / std::numbers::e;
    h.radius += std::max(peak - term(own), term(own) - std::min(term(low), term(high)));
    // dh/dx[j] = -p[j]·(y + h)
    const Chance uphill = typical.high[j].chance();
    const double lever =
        std::abs(own.logprob + h.value) + (uphill.logprob - typical.low[j].logprob());
    const double slope = uphill.probability * lever;
    h.variance += slope * slope * x[j].variance;
  }
  h = settle(h);
}

}  // namespace

Array in_any_base(Array logits) {
  const std::optional<Witness>& witness = logits.evaluator->witness();
  if (witness && !witness->prefers("base 2")) return logits;
  for (size_t i = 0; Tracked& x : logits.data) {
    if (i++ % 4096 == 0) stop_if_due();
    if (!std::isfinite(x.value)) continue;
    if (witness) {
      x.value = kFloat32.round_precision(x.value * std::numbers::log2e) / std::numbers::log2e;
    } else {
      const double error = kUnitRoundoff * (std::abs(x.value) + x.radius);
      x = settle({x.value, x.radius + error, x.variance + error * error / 3});
    }
  }
  return logits;
}

Array log_softmax(const Array& logits) {
  const Array x = exact(logits);
  const Array top = line_maximum(x);
  const Array weights = could_round("exponentials", exp(x - top));
  const Array total = could_round("sum of exponentials", sum(weights));
  Array y = x - could_round("log-sum-exp", top + could_round("logarithm", log(total)));
  if (logits.evaluator->witness()) return y;
  for (int64_t i = 0; i < y.lines(); ++i) add_logit_errors(logits.line(i), y.line(i));
  return y;
}

Array softmax(const Array& logits) { return exp(log_softmax(logits)); }

Array entropy(const Array& logits) {
  const Array x = exact(logits);
  const Array top = line_maximum(x);
  const Array weights = exp(x - top);
  const Array total = sum(weights);
  Array finite = x;  // A masked logit has weight 0 and adds nothing.
  for (Tracked& element : finite.data) {
    if (element.value == -kInfinity) element = {};
  }
  Array h = top + log(total) - sum(weights * finite) / total;
  if (logits.evaluator->witness()) return h;
  for (int64_t i = 0; i < h.size(); ++i) add_logit_errors(logits.line(i), h.data[i]);
  return h;
}

}  // namespace guardbit::reference
