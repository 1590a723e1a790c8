#include "harness/verdict/measure.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/checks/elements.h"
#include "reference/graph/decisions.h"

namespace guardbit::harness {
namespace {

double to_three_places(double x) { return std::round(x * 1000) / 1000; }

// As a gradient whose terms cancel exactly. All zeros would pass because all zeros is right.
bool is_zero_but_for_float64(const reference::Array& right) {
  return std::ranges::all_of(right.data, [](const reference::Tracked& x) {
    return !reference::is_undecided(x) && std::abs(x.value) <= 1e-6 * std::sqrt(x.variance);
  });
}

}  // namespace

void count_elements(const Oracle& oracle, Result& result) {
  result.judged = 0;
  for (size_t i = 0; i < oracle.outputs().size(); ++i) {
    const reference::Array& right = oracle.outputs()[i];
    const reference::Format& format = oracle.format(i);
    const std::string& name = oracle.op().outputs[i].name;
    const double largest = format.max();
    int64_t undecided = 0;
    int64_t overflowed = 0;
    double reached = 0;
    for (const reference::Tracked& x : right.data) {
      undecided += reference::is_undecided(x) ? 1 : 0;
      const double size = std::abs(x.value);
      if (size <= largest || !std::isfinite(size) || !std::isinf(format.round(size))) continue;
      ++overflowed;
      reached = std::max(reached, size);
    }
    result.undecided += undecided;
    result.overflowed += overflowed;
    if (overflowed > 0) {
      result.notes.push_back(fmt::format(
          "{} overflows {} in {} of {} elements: its true value reaches {:.3g}, past {:g}", name,
          format.name, overflowed, right.size(), reached, largest));
    }
    // An id at a near-tie is still held to the tied ones.
    if (is_effective(right, format) || is_zero_but_for_float64(right)) {
      *result.judged += right.size() - undecided + std::ssize(right.open_choices);
    } else if (is_floating(oracle.dtype(i))) {
      result.unjudged_outputs.push_back(name);
    }
  }
}

void measure_errors(const std::vector<ScoresAndLimits>& scored, const Oracle& oracle,
                    Result& result) {
  double worst = 0;
  result.score_is_portable = true;
  for (size_t i = 0; i < scored.size(); ++i) {
    const std::vector<reference::Tracked>& right = oracle.outputs()[i].data;
    const double rms = scored[i].scores.rms;
    worst = std::max(worst, rms);
    result.score_is_portable &= fixed_limits(right).rms == kRmsLimit && rms <= kRmsLimit;
    result.bound_is_vacuous |= bound_is_vacuous(right, oracle.format(i));
  }
  result.measured.score = to_three_places(worst);
}

// Unlike the usual score, this one takes in the elements that the contract fixes exactly.
void measure_failure(const Tensors& outputs, const Oracle& oracle, Result& result) {
  constexpr double kLargestScore = 1e15;
  int64_t wrong = 0;
  double worst = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const reference::Format& format = oracle.format(n);
    const std::vector<double> got = outputs[n].values();
    double squares = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const reference::Tracked& x = oracle.outputs()[n].data[i];
      const bool holds =
          std::isnan(x.value) ? std::isnan(got[i]) : Interval(x, x.radius, format).contains(got[i]);
      wrong += holds ? 0 : 1;
      const double z = (got[i] - x.value) / deviation(x, format);
      if (std::isfinite(z)) squares += z * z / std::ssize(got);
    }
    worst = std::max(worst, std::min(std::sqrt(squares), kLargestScore));
  }
  result.measured.score = to_three_places(worst);
  result.measured.wrong_elements = wrong;
}

}  // namespace guardbit::harness
