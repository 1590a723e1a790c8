#include "benchmarks/statistics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace guardbit::bench {
namespace {

constexpr double kSlowdownLimit = 1.10;
// Neighbouring pairs share the machine's state, so the unit of evidence is a stretch of them.
constexpr size_t kStretches = 10;
// No run can see what differs from one process to the next, such as where its memory lies.
constexpr double kLeastSpread = 0.015;
// The system, or the host of a virtual machine, moves threads between cores that share a cache and
// cores that do not. That changes the time of a handover by more than this factor,
constexpr double kOtherCores = 2;
// and the ratio of a short call by up to this one.
constexpr double kOtherCoresEffect = 1.5;

// Limits on the steady times.
constexpr double kSteadySame = 1.05;
constexpr double kSteadySlower = 1.07;
constexpr double kPastLuck = 1.06;
// If the peer's best time has changed by more than this, one run never had the core to itself.
constexpr double kOtherState = 1.15;
constexpr size_t kFewestSteadyPairs = 30;

double either_way(double factor) { return std::max(factor, 1 / factor); }

// 1 if either is unknown.
double growth(double before, double now) { return before > 0 && now > 0 ? now / before : 1; }

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The rest of the machine only ever adds time, so a low quantile is the least affected.
double lowest_decile(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 10];
}

struct CalmPairs {
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> handovers;
};

CalmPairs calm_pairs(std::span<const Sample> kernel, std::span<const Sample> peer) {
  CalmPairs pairs;
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (kernel[i].disturbed || peer[i].disturbed) continue;
    pairs.ours.push_back(kernel[i].seconds);
    pairs.theirs.push_back(peer[i].seconds);
    pairs.handovers.push_back(kernel[i].handover);
  }
  return pairs;
}

// The logarithm of the ratio in each stretch, sorted.
std::vector<double> logs_by_stretch(const std::vector<double>& kernel,
                                    const std::vector<double>& peer) {
  const size_t count = std::min(kStretches, kernel.size());
  const auto time_in = [&](const std::vector<double>& all, size_t i) {
    return lowest_decile(
        {all.begin() + i * all.size() / count, all.begin() + (i + 1) * all.size() / count});
  };
  std::vector<double> logs(count);
  for (size_t i = 0; i < count; ++i) logs[i] = std::log(time_in(peer, i) / time_in(kernel, i));
  std::ranges::sort(logs);
  return logs;
}

// What slows the peer, such as a neighbour on the same core, may slow the kernel more or less.
double limit_for(const Slowdown& change) {
  return kSlowdownLimit * either_way(change.peer_factor) *
         (change.cores_moved ? kOtherCoresEffect : 1);
}

bool is_in_other_state(const SteadyTimes& before, const SteadyTimes& now) {
  return either_way(now.peer_seconds / before.peer_seconds) > kOtherState;
}

}  // namespace

double typical_seconds(std::span<const Sample> samples) {
  std::vector<double> calm;
  for (const Sample& sample : samples) {
    if (!sample.disturbed) calm.push_back(sample.seconds);
  }
  return calm.empty() ? std::ranges::min(samples, {}, &Sample::seconds).seconds
                      : lowest_decile(calm);
}

Ratio ratio_of(std::span<const Sample> kernel, std::span<const Sample> peer) {
  const auto [ours, theirs, handovers] = calm_pairs(kernel, peer);
  if (ours.size() < kFewestPairs) return {typical_seconds(peer) / typical_seconds(kernel)};

  // Whatever the distribution, its median lies between the second and the ninth of ten values 98%
  // of the time, and between the first and the last of five 94% of the time.
  const std::vector<double> logs = logs_by_stretch(ours, theirs);
  const size_t left_out = logs.size() == kStretches ? 1 : 0;
  const double centre = median(logs);
  const double reach = std::max(centre - logs[left_out], logs[logs.size() - 1 - left_out] - centre);

  // A steady load on the memory bus slows one of the two more, in every stretch alike. It shows in
  // that the ordinary pairs have another ratio than the fast ones.
  std::vector<double> paired(ours.size());
  std::ranges::transform(theirs, ours, paired.begin(), std::divides());
  const double skew = std::abs(std::log(median(paired)) - centre);
  return {std::exp(centre), std::max(kLeastSpread, std::expm1(std::max(reach, skew))),
          lowest_decile(theirs), median(handovers)};
}

Slowdown slowdown(const Ratio& before, const Ratio& now) {
  constexpr double kUnknown = std::numeric_limits<double>::infinity();
  const double factor = before.value / now.value;
  const double doubt = std::exp(std::hypot(std::log1p(before.spread.value_or(kUnknown)),
                                           std::log1p(now.spread.value_or(kUnknown))));
  return {factor, factor / doubt, factor * doubt, growth(before.peer_seconds, now.peer_seconds),
          either_way(growth(before.handover_seconds, now.handover_seconds)) > kOtherCores};
}

Verdict verdict_on(const Slowdown& change) {
  const double limit = limit_for(change);
  if (change.least > limit) return Verdict::kSlower;
  if (change.most < 1 / limit) return Verdict::kFaster;
  const bool is_open = change.most > kSlowdownLimit || change.factor < 1 / kSlowdownLimit;
  return is_open ? Verdict::kTooNoisy : Verdict::kSame;
}

bool is_past_limit(const Slowdown& change) { return change.factor > limit_for(change); }

std::optional<SteadyTimes> best_times(std::span<const Sample> kernel, std::span<const Sample> peer,
                                      size_t stretches) {
  const auto [ours, theirs, handovers] = calm_pairs(kernel, peer);
  if (ours.size() < kFewestSteadyPairs) return std::nullopt;
  const auto best = [&](const std::vector<double>& all) {
    std::vector<double> least(stretches);
    for (size_t i = 0; i < stretches; ++i) {
      least[i] = *std::min_element(all.begin() + i * all.size() / stretches,
                                   all.begin() + (i + 1) * all.size() / stretches);
    }
    return median(least);
  };
  const double luck = lowest_decile(ours) / best(ours) / (lowest_decile(theirs) / best(theirs)) - 1;
  return SteadyTimes{best(ours), best(theirs), std::max(0.0, luck)};
}

// A peer that is a little faster than before is no reason to blame the kernel.
double steady_slowdown(const SteadyTimes& before, const SteadyTimes& now) {
  const double peer = now.peer_seconds / before.peer_seconds;
  return now.seconds / before.seconds /
         (is_in_other_state(before, now) ? peer : std::max(1.0, peer));
}

Verdict verdict_on(const SteadyTimes& before, const SteadyTimes& now) {
  const double factor = steady_slowdown(before, now);
  const double doubt =
      is_in_other_state(before, now) ? either_way(now.peer_seconds / before.peer_seconds) : 1;
  if (factor > std::max(kSteadySlower, kPastLuck * (1 + before.luck)) * doubt)
    return Verdict::kSlower;
  if (factor > kSteadySame) return Verdict::kTooNoisy;
  const double own = now.seconds / before.seconds;
  const bool is_faster =
      std::max(own, own * before.peer_seconds / now.peer_seconds) < 1 / (kSlowdownLimit * doubt);
  return is_faster ? Verdict::kFaster : Verdict::kSame;
}

bool is_cleared(const SteadyTimes& before, const SteadyTimes& now) {
  return now.seconds <= before.seconds * kSteadySame && steady_slowdown(before, now) <= kSteadySame;
}

Verdict verdict_on(const Ratio& before, const Ratio& now) {
  const Slowdown change = slowdown(before, now);
  const Verdict ordinary = verdict_on(change);
  if (ordinary == Verdict::kSlower || !before.steady || !now.steady) return ordinary;
  const Verdict steady = verdict_on(*before.steady, *now.steady);
  return is_past_limit(change) ? std::min(steady, Verdict::kTooNoisy) : steady;
}

}  // namespace guardbit::bench
