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
  double handover = 0;  ///< The seconds that a cache line then took between threads; 0 if unknown.
};

/// The best times of a kernel and its peer on one thread, with their inputs in the cache. Neither
/// the placing of the cores nor the load on the memory bus moves them.
struct SteadyTimes {
  double seconds = 0;
  double peer_seconds = 0;
  /// How much rarer luck the kernel's best time takes than the peer's: the share by which the ratio
  /// of their lowest deciles differs. It is large if the kernel needs a cache that others share.
  double luck = 0;
};

/// How many times as fast as a peer a kernel is.
struct Ratio {
  double value = 0;
  /// The true ratio is within a factor 1 + spread of `value`. Too few undisturbed pairs give none.
  std::optional<double> spread = std::nullopt;
  double peer_seconds = 0;      ///< Tells what state the machine was in; 0 if unknown.
  double handover_seconds = 0;  ///< Tells how far apart its cores were; 0 if unknown.
  std::optional<SteadyTimes> steady = std::nullopt;
};

inline constexpr size_t kFewestPairs = 5;

/// The lowest decile of the undisturbed samples; if there are none, the fastest of the others.
double typical_seconds(std::span<const Sample> samples);

/// Samples at the same position were taken one after the other.
Ratio ratio_of(std::span<const Sample> kernel, std::span<const Sample> peer);

/// The factor by which a kernel's time has grown, its peer's being the measure, with its bounds.
struct Slowdown {
  double factor;
  double least;
  double most;
  double peer_factor;  ///< By which the peer's own time has grown.
  bool cores_moved;    ///< Whether the threads shared a cache in only one of the two runs.
};
Slowdown slowdown(const Ratio& before, const Ratio& now);

enum class Verdict { kSlower, kTooNoisy, kFaster, kSame };

/// kSlower or kFaster only if all of the interval is past 10%, by more than the machine's own
/// changes can explain.
Verdict verdict_on(const Slowdown& change);
/// Whether the change itself, and not only the end of its interval, is past that limit.
bool is_past_limit(const Slowdown& change);

/// The medians, over so many stretches, of the least times. Too few undisturbed pairs give nothing.
std::optional<SteadyTimes> best_times(std::span<const Sample> kernel, std::span<const Sample> peer,
                                      size_t stretches);

/// The factor by which the kernel's time has grown, less what the peer's growth explains.
double steady_slowdown(const SteadyTimes& before, const SteadyTimes& now);
/// kSame up to 5%, and kSlower from 7%, or from 6% more than the baseline's luck.
Verdict verdict_on(const SteadyTimes& before, const SteadyTimes& now);
/// Whether the kernel has been as fast as before. No further sample can undo that.
bool is_cleared(const SteadyTimes& before, const SteadyTimes& now);

/// The verdict on both kinds of evidence. The steady times decide, if both runs have them, unless
/// the ordinary ratio is past its limit.
Verdict verdict_on(const Ratio& before, const Ratio& now);

}  // namespace guardbit::bench
