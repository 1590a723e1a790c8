// From paired times to a ratio with its uncertainty, and from two such ratios to a verdict.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace guardbit::bench {

struct Sample {
  double seconds;          ///< Of one call.
  bool disturbed = false;  ///< Whether the process was kept waiting for a core.
};

/// How many times as fast as a peer a kernel is.
struct Ratio {
  double value = 1;
  /// The true ratio is within a factor 1 + spread of `value`. Too few undisturbed pairs give none.
  std::optional<double> spread = std::nullopt;
};

inline constexpr size_t kFewestPairs = 5;

/// The median of the undisturbed samples; if there are none, the fastest of the others.
double typical_seconds(std::span<const Sample> samples);

/// Samples at the same position were taken one after the other.
Ratio ratio_of(std::span<const Sample> kernel, std::span<const Sample> peer);

/// The factor by which a kernel's time has grown, its peer's being the measure, with its bounds.
struct Slowdown {
  double factor;
  double least;
  double most;
};
Slowdown slowdown(const Ratio& before, const Ratio& now);

enum class Verdict { kSlower, kTooNoisy, kFaster, kSame };

/// kSlower only if all of the interval is past 10%, and kTooNoisy if a part of it is.
Verdict verdict_on(const Slowdown& change);

}  // namespace guardbit::bench
