#include "harness/checks/scores.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "harness/checks/elements.h"

namespace guardbit::harness {
namespace {

// How many of its own standard errors a statistic may stray by chance.
constexpr double kStandardErrors = 5.5;
// With this many samples, chance stays within both limits.
constexpr size_t kManySamples = 1400;

bool is_scored(const reference::Tracked& x) { return x.radius > 0 && std::isfinite(x.value); }

}  // namespace

Scores score(std::span<const double> got, std::span<const reference::Tracked> right,
             const reference::Format& format) {
  Scores scores;
  int64_t count = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const reference::Tracked& x = right[i];
    if (!is_scored(x) || !std::isfinite(got[i])) continue;
    const double sigma = deviation(x, format);
    const double z = std::abs(got[i] - x.value) / sigma;
    ++count;
    scores.rms += z * z;
    // Flushing is allowed, and can only go toward zero.
    if (got[i] != 0 || !format.may_flush || std::abs(x.value) >= format.min_normal())
      scores.bias += (got[i] - format.round_precision(x.value)) / std::copysign(sigma, x.value);
    if (z > scores.max) {
      scores.max = z;
      scores.worst = static_cast<int64_t>(i);
    }
  }
  if (count == 0) return scores;
  scores.rms = std::sqrt(scores.rms / count);
  scores.bias /= count;
  return scores;
}

Scores witness_scores(const Oracle& oracle, int number, size_t output,
                      const std::optional<reference::Indices>& rows) {
  const reference::Format& format = oracle.format(output);
  const reference::Array result = std::move(oracle.witness(number, rows)[output]);
  std::vector<double> got(result.size());
  std::ranges::transform(result.data, got.begin(),
                         [&](const auto& x) { return format.round(x.value); });
  const reference::Array& right = oracle.outputs()[output];
  return rows ? score(got, take(right, *rows).data, format) : score(got, right.data, format);
}

Scores fixed_limits(std::span<const reference::Tracked> right) {
  std::unordered_set<double> distinct;  // Equal values tend to have equal errors.
  for (const reference::Tracked& x : right) {
    if (is_scored(x)) distinct.insert(std::abs(x.value));
    if (distinct.size() == kManySamples) break;
  }
  const double samples = std::max<size_t>(distinct.size(), 1);
  return {.rms = std::max(kRmsLimit, 1 + kStandardErrors / std::sqrt(2 * samples)),
          .max = kMaxZ,
          .bias = std::max(kBiasLimit, kStandardErrors / std::sqrt(samples))};
}

bool bound_is_vacuous(std::span<const reference::Tracked> right, const reference::Format& format) {
  bool any_nonzero = false;
  for (const reference::Tracked& x : right) {
    if (!std::isfinite(x.value)) continue;
    if (!Interval(x, x.radius, format).contains(0)) return false;
    any_nonzero |= format.round(x.value) != 0;
  }
  return any_nonzero;
}

}  // namespace guardbit::harness
