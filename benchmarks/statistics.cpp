#include "benchmarks/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace guardbit::bench {
namespace {

constexpr double kSlowdownLimit = 1.10;
// Neighbouring pairs share the machine's state, so the unit of evidence is a stretch of them.
constexpr size_t kStretches = 10;
// No run can see what differs from one process to the next, such as where its memory lies.
constexpr double kLeastSpread = 0.015;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<double> sorted_medians_of_stretches(const std::vector<double>& values) {
  const size_t count = std::min(kStretches, values.size());
  const auto start = [&](size_t i) { return values.begin() + i * values.size() / count; };
  std::vector<double> medians(count);
  for (size_t i = 0; i < count; ++i) medians[i] = median({start(i), start(i + 1)});
  std::ranges::sort(medians);
  return medians;
}

}  // namespace

double typical_seconds(std::span<const Sample> samples) {
  std::vector<double> calm;
  for (const Sample& sample : samples) {
    if (!sample.disturbed) calm.push_back(sample.seconds);
  }
  return calm.empty() ? std::ranges::min(samples, {}, &Sample::seconds).seconds : median(calm);
}

Ratio ratio_of(std::span<const Sample> kernel, std::span<const Sample> peer) {
  std::vector<double> logs;
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (!kernel[i].disturbed && !peer[i].disturbed)
      logs.push_back(std::log(peer[i].seconds / kernel[i].seconds));
  }
  if (logs.size() < kFewestPairs) return {typical_seconds(peer) / typical_seconds(kernel)};

  // Whatever the distribution, its median lies between the second and the ninth of ten values 98%
  // of the time, and between the first and the last of five 94% of the time.
  const std::vector<double> medians = sorted_medians_of_stretches(logs);
  const size_t left_out = medians.size() == kStretches ? 1 : 0;
  const double centre = median(medians);
  const double reach =
      std::max(centre - medians[left_out], medians[medians.size() - 1 - left_out] - centre);
  return {std::exp(centre), std::max(kLeastSpread, std::expm1(reach))};
}

Slowdown slowdown(const Ratio& before, const Ratio& now) {
  constexpr double kUnknown = std::numeric_limits<double>::infinity();
  const double factor = before.value / now.value;
  const double doubt = std::exp(std::hypot(std::log1p(before.spread.value_or(kUnknown)),
                                           std::log1p(now.spread.value_or(kUnknown))));
  return {factor, factor / doubt, factor * doubt};
}

Verdict verdict_on(const Slowdown& change) {
  if (change.least > kSlowdownLimit) return Verdict::kSlower;
  if (change.most > kSlowdownLimit) return Verdict::kTooNoisy;
  return change.factor * kSlowdownLimit < 1 && change.most < 1 ? Verdict::kFaster : Verdict::kSame;
}

}  // namespace guardbit::bench
