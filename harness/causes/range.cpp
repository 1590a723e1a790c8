// Overflow and underflow: the rows that fail are those in which something leaves a format's range.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/causes/families.h"
#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

using reference::kFloat16;
using reference::pow2;
using Rows = std::set<int64_t>;

// Something that a kernel may hold, and its largest magnitude in each row.
struct Quantity {
  std::string name;
  std::vector<double> largest;
  std::string argument;  // Scales it.
};

// An overflow leaves NaN or infinity; or, if it was divided by or clamped, a row far from right.
struct Ruin {
  Rows rows;
  bool is_finite = false;
  bool has_infinity = false;

  explicit Ruin(const Output& output) {
    std::map<int64_t, int64_t> far;
    for (const int64_t i : output.wrong) {
      const double right = output.right.data[i].value;
      if (!std::isfinite(output.format.round(right))) continue;
      if (!std::isfinite(output.got[i])) rows.insert(output.row_of(i));
      has_infinity |= std::isinf(output.got[i]);
      if (std::abs(output.got[i] - right) > std::abs(right) / 4) ++far[output.row_of(i)];
    }
    is_finite = rows.empty();
    for (const auto& [row, count] : far) {
      if (is_finite) rows.insert(row);
    }
  }
};

std::vector<double> row_maxima(const HostTensor& tensor) {
  std::vector<double> largest(tensor.shape[0]);
  const int64_t width = tensor.size() / tensor.shape[0];
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double size = std::abs(tensor.at(i));
    if (std::isfinite(size)) largest[i / width] = std::max(largest[i / width], size);
  }
  return largest;
}

// The matrices whose rows are the output's.
Names row_arguments(const Analysis& analysis) {
  Names names = analysis.floating_arguments();
  const std::string first = names.empty() ? "" : names[0];
  std::erase_if(names, [&](const std::string& name) {
    const Shape& shape = analysis.inputs.tensors.at(name).shape;
    return shape.size() < 2 || shape[0] != analysis.outputs[0].right.dim(0) ||
           (name != first && !analysis.op.argument(name).per_row);
  });
  return names;
}

std::vector<Quantity> quantities(const Analysis& analysis, const Names& arguments) {
  std::vector<Quantity> all;
  for (const std::string& name : arguments)
    all.push_back({name, row_maxima(analysis.inputs.tensors.at(name)), name});
  for (const reference::Intermediate& step : analysis.evidence.oracle.intermediates()) {
    if (std::ssize(step.largest) != analysis.outputs[0].right.dim(0)) continue;
    all.push_back({step.name, step.largest, arguments[0]});
  }
  return all;
}

// Whether the ruined rows recover if an argument is multiplied by a factor.
bool recovers(Analysis& analysis, const Ruin& ruin, const std::string& argument, double factor) {
  Inputs scaled = analysis.inputs;
  change_values(scaled.tensors.at(argument), [factor](double x) { return x * factor; });
  const std::optional<Tensors> got = analysis.call(scaled, analysis.evidence.c.layout);
  const std::optional<Arrays> right = got ? analysis.predict(scaled, {}) : std::nullopt;
  if (!right) return false;
  const Outputs outputs = analysis.compare(*got, *right);
  const Ruin after(outputs[0]);
  if (!ruin.is_finite) return after.is_finite;
  return std::ranges::none_of(ruin.rows, [&](int64_t row) { return after.rows.contains(row); });
}

// How the rows in which a quantity is out of range compare with the ruined ones.
struct Overlap {
  bool covers = true;
  int64_t spared = 0;  // Rows that are well out of range, and right all the same.
  int64_t worst = 0;

  Overlap(const Quantity& quantity, const Ruin& ruin) : worst(*ruin.rows.begin()) {
    for (int64_t row = 0; row < std::ssize(quantity.largest); ++row) {
      const double share = quantity.largest[row] / kFloat16.max();
      if (!ruin.rows.contains(row)) {
        spared += share > 1.1 ? 1 : 0;
        continue;
      }
      covers &= share > 0.995;
      if (quantity.largest[row] > quantity.largest[worst]) worst = row;
    }
  }
};

bool is_confirmed(Analysis& analysis, const Quantity& quantity, const Ruin& ruin,
                  const Overlap& overlap) {
  const int64_t sound_rows = std::ssize(quantity.largest) - std::ssize(ruin.rows);
  const bool selective = overlap.spared == 0 && sound_rows > 0;
  const bool in_float16 = analysis.contract.working == kFloat16;
  if (ruin.is_finite && overlap.spared > 0) return false;
  if (!analysis.evidence.call_again) {
    if (ruin.is_finite) return selective && ruin.rows.size() > 1 && sound_rows > 1;
    return selective || ruin.has_infinity || (in_float16 && overlap.spared == 0);
  }
  // Smaller logits make this one no smaller.
  if (quantity.name == "sum of exponentials") return !ruin.is_finite && ruin.has_infinity;
  // Smaller logits cure more than an overflow, so they shrink no more than they must.
  const int excess = reference::exponent_of(quantity.largest[overlap.worst] / kFloat16.max()) + 2;
  const int margin = analysis.has_point("log-sum-exp") ? 0 : 4;
  return recovers(analysis, ruin, quantity.argument, pow2(-excess - margin));
}

double root_mean_square(const Output& output, int64_t row, bool of_got) {
  const int64_t width = output.size() / output.right.dim(0);
  double total = 0;
  for (int64_t i = row * width; i < (row + 1) * width; ++i)
    total += std::pow(of_got ? output.got[i] : output.right.data[i].value, 2);
  return std::sqrt(total / width);
}

// The argument that the result is a sum of multiples of, so that scaling it changes only the range.
std::optional<std::string> summed_argument(const Analysis& analysis, const Names& arguments) {
  if (!analysis.has_point(reference::kProducts) || arguments.empty()) return std::nullopt;
  if (!analysis.has_point("log-sum-exp")) return arguments[0];
  return arguments.size() > 1 ? std::optional(arguments.back()) : std::nullopt;
}

}  // namespace

Explanation test_overflow(Analysis& analysis) {
  const Ruin ruin(analysis.outputs[0]);
  const Names arguments = row_arguments(analysis);
  if (ruin.rows.empty() || arguments.empty()) return std::nullopt;
  const std::vector<Quantity> all = quantities(analysis, arguments);
  std::multimap<int64_t, const Quantity*> candidates;
  for (const Quantity& quantity : all) {
    if (const Overlap overlap(quantity, ruin); overlap.covers)
      candidates.emplace(overlap.spared, &quantity);
  }
  for (int tries = 0; const auto& [spared, quantity] : candidates) {
    const Overlap overlap(*quantity, ruin);
    if (tries++ < 4 && is_confirmed(analysis, *quantity, ruin, overlap))
      return Cause{"overflow", past_float16(quantity->name, quantity->largest[overlap.worst],
                                            analysis.op, overlap.worst)};
  }
  const std::optional<std::string> summed = summed_argument(analysis, arguments);
  if (ruin.is_finite || !summed || !recovers(analysis, ruin, *summed, 0x1p-12)) return std::nullopt;
  return Cause{"overflow", fmt::format("a product or a partial sum is out of range, though the "
                                       "result is not: with \"{}\" divided by 4096 it is finite",
                                       *summed)};
}

Explanation test_underflow(Analysis& analysis) {
  const Output& output = analysis.outputs[0];
  const Names arguments = row_arguments(analysis);
  const std::optional<std::string> summed = summed_argument(analysis, arguments);
  if (!summed || output.wrong.empty() || analysis.failed("range")) return std::nullopt;
  Rows rows;
  for (const int64_t i : output.wrong) rows.insert(output.row_of(i));

  // The wrong rows must be the smallest, and far below 1 or below the largest.
  const std::vector<double> largest = row_maxima(analysis.inputs.tensors.at(*summed));
  double largest_wrong = 0;
  for (const int64_t row : rows) {
    largest_wrong = std::max(largest_wrong, largest[row]);
    if (root_mean_square(output, row, true) > 2 * root_mean_square(output, row, false))
      return std::nullopt;
  }
  const double top = std::max(1.0, std::ranges::max(largest));
  const auto is_far_smaller = [&](double size) { return size > 0 && size < largest_wrong / 64; };
  int64_t smaller_and_right = 0;
  for (int64_t row = 0; row < std::ssize(largest); ++row)
    smaller_and_right += is_far_smaller(largest[row]) && !rows.contains(row) ? 1 : 0;
  if (largest_wrong > top * 0x1p-8 || largest_wrong == 0 ||
      4 * smaller_and_right > std::ssize(rows))
    return std::nullopt;

  // With every row brought to one size, none is small.
  Inputs even = analysis.inputs;
  const HostTensor& given = analysis.inputs.tensors.at(*summed);
  const int64_t lines = given.size() / given.shape.back() / given.shape[0];
  even.tensors[*summed] = HostTensor::generate(given.dtype, given.shape, [&](int64_t i, int64_t k) {
    const double size = largest[i / lines];
    return given.at(i * given.shape.back() + k) *
           pow2(size > 0 ? -reference::exponent_of(size) : 0);
  });
  const std::optional<Tensors> got = analysis.call(even, analysis.evidence.c.layout);
  const std::optional<Arrays> right = got ? analysis.predict(even, {}) : std::nullopt;
  if (!right || !analysis.compare(*got, *right)[0].wrong.empty()) return std::nullopt;
  return Cause{"underflow",
               fmt::format("small values are lost: only {}s in which \"{}\" stays below {:.2g} are "
                           "wrong, and scaled up to 1 they are right",
                           analysis.op.row_noun, *summed, largest_wrong)};
}

}  // namespace guardbit::harness::causes
