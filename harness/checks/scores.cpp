#include "harness/checks/scores.h"

#include <algorithm>
#include <unordered_set>

#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// How many of its own standard errors a statistic may stray by chance.
constexpr double kStandardErrors = 5.5;
// With this many samples, chance stays within both limits.
constexpr size_t kManySamples = 1400;

// The sums behind the scores of one piece of an output.
struct Tally {
  Scores sums;
  int64_t count = 0;
};

Tally tally(int64_t first, std::span<const double> got, std::span<const reference::Tracked> right,
            const reference::Format& format) {
  Tally t;
  for (int64_t k = 0; k < std::ssize(got); ++k) {
    const reference::Tracked& x = right[first + k];
    if (!is_scored(x) || !std::isfinite(got[k])) continue;
    const double sigma = deviation(x, format);
    const double z = std::abs(got[k] - x.value) / sigma;
    ++t.count;
    t.sums.rms += z * z;
    // Flushing is allowed, and can only go toward zero.
    if (got[k] != 0 || !format.may_flush || std::abs(x.value) >= format.min_normal()) {
      const double lean =
          (got[k] - format.round_precision(x.value)) / std::copysign(sigma, x.value);
      t.sums.bias += lean;
      t.sums.unsigned_bias += std::abs(lean);
    }
    if (z > t.sums.max) {
      t.sums.max = z;
      t.sums.worst = first + k;
    }
  }
  return t;
}

Scores scores_of(const std::vector<Tally>& pieces) {
  Scores scores;
  int64_t count = 0;
  for (const Tally& piece : pieces) {
    count += piece.count;
    scores.rms += piece.sums.rms;
    scores.bias += piece.sums.bias;
    scores.unsigned_bias += piece.sums.unsigned_bias;
    if (piece.sums.max > scores.max) {
      scores.max = piece.sums.max;
      scores.worst = piece.sums.worst;
    }
  }
  if (count == 0) return scores;
  scores.rms = std::sqrt(scores.rms / count);
  scores.bias /= count;
  scores.unsigned_bias /= count;
  return scores;
}

}  // namespace

Scores score(std::span<const double> got, std::span<const reference::Tracked> right,
             const reference::Format& format) {
  return scores_of({tally(0, got, right, format)});
}

Scores score(const HostTensor& got, std::span<const reference::Tracked> right,
             const reference::Format& format) {
  std::vector<Tally> pieces(piece_count(got.size()));
  for_each_piece(got, [&](int64_t first, std::span<const double> values) {
    pieces[first / kPieceSize] = tally(first, values, right, format);
  });
  return scores_of(pieces);
}

Scores witness_scores(const Oracle& oracle, int number, size_t output,
                      const std::optional<reference::Indices>& rows) {
  return witness_scores(oracle, oracle.witness(number, rows)[output], output, rows);
}

Scores witness_scores(const Oracle& oracle, const reference::Array& result, size_t output,
                      const std::optional<reference::Indices>& rows) {
  const reference::Format& format = oracle.format(output);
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
