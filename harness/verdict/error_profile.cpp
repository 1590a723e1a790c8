#include "harness/verdict/error_profile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// On each side of 0: eight bins half a sigma wide, one up to kMaxZ, and one for the rest.
constexpr int kBinsASide = 10;

// A cell of the map shows the last of these that any of its elements earns: exactly right,
// undecided, whole sigmas, past kMaxZ, and a value that no sound kernel gives.
constexpr std::string_view kMarks = ".?012345678x";
enum Mark : uint8_t { kExact, kUndecided, kWithinOneSigma, kImpossible = kMarks.size() - 1 };

struct Grid {
  int64_t rows;
  int64_t columns;
};
// Nearly all results pass, so their maps decide the size of a results file.
constexpr Grid kCoarse{4, 16};
constexpr Grid kFine{16, 48};

constexpr double kJustPast = 1.0005;

bool failed(const Findings& findings, std::string_view check) {
  return std::ranges::count(findings, check, &Finding::check) > 0;
}

struct Tally {
  std::array<int64_t, 2 * kBinsASide> bins{};
  std::array<uint8_t, kFine.rows * kFine.columns> cells{};
  double overshoot = 0;  // Of the worst element outside its bound, as a multiple of that bound.

  void merge(const Tally& other) {
    for (size_t i = 0; i < bins.size(); ++i) bins[i] += other.bins[i];
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = std::max(cells[i], other.cells[i]);
    overshoot = std::max(overshoot, other.overshoot);
  }
};

// Tallies the elements of one output. It looks for impossible values only if a check found some.
class ErrorGrader {
 public:
  ErrorGrader(const reference::Format& format, const Findings& findings)
      : format_(format),
        out_of_range_(failed(findings, "range")),
        out_of_bound_(failed(findings, "bound") || failed(findings, "exact")) {}

  uint8_t add(double got, const reference::Tracked& x, Tally& tally) const {
    const bool undecided = std::isinf(x.variance);
    const double excess = out_of_range_ || out_of_bound_ ? overshoot(got, x) : 0;
    if (excess > tally.overshoot) tally.overshoot = excess;
    if (!is_scored(x) || !std::isfinite(got))
      return excess > 0 ? kImpossible : undecided ? kUndecided : kExact;

    const double z = (got - x.value) / std::copysign(deviation(x, format_), x.value);
    const double size = std::abs(z);
    const int bin = size < 4 ? static_cast<int>(2 * size) : kBinsASide - (size <= kMaxZ ? 2 : 1);
    // With no branch on the sign, which nothing can predict.
    ++tally.bins[kBinsASide + bin - static_cast<int>(z < 0) * (2 * bin + 1)];
    return excess > 0 ? kImpossible : kWithinOneSigma + static_cast<int>(std::min(kMaxZ, size));
  }

 private:
  // 0 for a value that is possible.
  double overshoot(double got, const reference::Tracked& x) const {
    const double rounded = format_.round(x.value);
    if (got == rounded || (std::isnan(got) && std::isnan(rounded))) return 0;
    if (!std::isfinite(got) || !std::isfinite(x.value)) return out_of_range_ ? kBeyondMeasure : 0;
    if (Interval(x, x.radius, format_).contains(got)) return 0;
    if (x.radius == 0) return kBeyondMeasure;
    return std::max(kJustPast, std::abs(got - x.value) / (x.radius + format_.ulp(x.value) / 2));
  }

  const reference::Format& format_;
  bool out_of_range_;
  bool out_of_bound_;
};

double share_of_limits(const ScoresAndLimits& scored) {
  const auto& [scores, limits] = scored;
  return std::max(
      {0.0, scores.rms / limits.rms, scores.max / limits.max, std::abs(scores.bias) / limits.bias});
}

ErrorProfile profile(const HostTensor& got, const std::vector<reference::Tracked>& right,
                     const ErrorGrader& grader, Grid grid) {
  ErrorProfile errors;
  errors.columns = got.shape.empty() ? 1 : got.shape.back();
  errors.rows = got.size() / errors.columns;
  grid = {std::min(grid.rows, errors.rows), std::min(grid.columns, errors.columns)};

  Tally total;
  std::mutex merging;
  for_each_piece(got, [&](int64_t first, std::span<const double> values) {
    Tally tally;
    // A run of elements at a time that lie in one row and one cell.
    for (int64_t k = 0; k < std::ssize(values);) {
      const int64_t row = (first + k) / errors.columns;
      const int64_t column = (first + k) % errors.columns;
      const int64_t band = column * grid.columns / errors.columns;
      const int64_t next_band = reference::divide_up((band + 1) * errors.columns, grid.columns);
      uint8_t& cell = tally.cells[row * grid.rows / errors.rows * grid.columns + band];
      uint8_t worst = cell;
      for (const int64_t end = std::min<int64_t>(k + next_band - column, std::ssize(values));
           k < end; ++k)
        worst = std::max(worst, grader.add(values[k], right[first + k], tally));
      cell = worst;
    }
    const std::lock_guard lock(merging);
    total.merge(tally);
  });

  errors.budget = total.overshoot;
  if (std::ranges::max(total.bins) > 0)
    errors.histogram.assign(total.bins.begin(), total.bins.end());
  if (std::ranges::max(total.cells) == kExact) return errors;
  errors.map.resize(grid.rows);
  for (int64_t i = 0; i < grid.rows * grid.columns; ++i)
    errors.map[i / grid.columns] += kMarks[total.cells[i]];
  return errors;
}

}  // namespace

std::optional<ErrorProfile> profile_errors(const Tensors& outputs, const Oracle& oracle,
                                           const std::vector<ScoresAndLimits>& scored,
                                           const Findings& findings) {
  std::optional<ErrorProfile> worst;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].size() == 0) continue;
    ErrorProfile errors = profile(outputs[i], oracle.outputs()[i].data,
                                  {oracle.format(i), findings}, findings.empty() ? kCoarse : kFine);
    errors.output = oracle.op().outputs[i].name;
    errors.budget = std::max(errors.budget, share_of_limits(scored[i]));
    if (!worst || errors.budget > worst->budget) worst = std::move(errors);
  }
  if (!worst) return worst;

  if (failed(findings, "range") || failed(findings, "exact")) worst->budget = kBeyondMeasure;
  // Rounded up, so that it stays on its side of 1.
  worst->budget = std::min(kBeyondMeasure, std::ceil(worst->budget * 1000) / 1000);
  return worst;
}

}  // namespace guardbit::harness
