// Errors in units of their predicted standard deviation: z = (output - reference) / σ.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "harness/checks/oracle.h"

namespace guardbit::harness {

/// The limits for many unrelated errors.
inline constexpr double kRmsLimit = 1.25;
inline constexpr double kBiasLimit = 0.15;

struct Scores {
  double rms = 0;
  double max = 0;
  double bias = 0;  ///< The mean of z·sign(value), measured from the correctly rounded value.
  double unsigned_bias = 0;  ///< The mean size of those terms.
  int64_t worst = 0;         ///< The element with the largest |z|.
};

/// One output's scores and their limits.
struct ScoresAndLimits {
  Scores scores;
  Scores limits;
};

/// Whether an element is finite, not fixed exactly by the contract, and not undecided.
inline bool is_scored(const reference::Tracked& x) {
  return x.radius > 0 && std::isfinite(x.value) && !std::isinf(x.variance);
}

/// The scores of those elements, where the output is finite too.
Scores score(std::span<const double> got, std::span<const reference::Tracked> right,
             const reference::Format& format);
Scores score(const HostTensor& got, std::span<const reference::Tracked> right,
             const reference::Format& format);

/// The scores of one witness on one output, over the sampled rows.
Scores witness_scores(const Oracle& oracle, int number, size_t output,
                      const std::optional<reference::Indices>& rows);
/// The same, for a result that the witness has already given.
Scores witness_scores(const Oracle& oracle, const reference::Array& result, size_t output,
                      const std::optional<reference::Indices>& rows);

/// The limits for unrelated errors, widened for an output with few distinct values.
Scores fixed_limits(std::span<const reference::Tracked> right);

/// Whether the worst-case bound is so wide that all zeros would pass it.
bool bound_is_vacuous(std::span<const reference::Tracked> right, const reference::Format& format);

/// Whether the limits on an output could tell a right result from none.
bool is_effective(const reference::Array& right, const reference::Format& format);

}  // namespace guardbit::harness
