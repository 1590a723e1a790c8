// Right results that were scaled, zeroed or put in the wrong places.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/causes/families.h"
#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

// In fewer lines, any fault in a line's sum looks like a constant factor.
constexpr size_t kFewestLines = 4;

// The factor that best takes the reference to the wrong elements, or to all if those are few.
struct Factor {
  double value = 1;
  double error = 0;
  std::set<int64_t> lines;

  Factor() = default;
  explicit Factor(const Output& output) {
    double total = 0;
    double weights = 0;
    const auto add = [&](int64_t i) {
      const Tracked& x = output.right.data[i];
      const double ratio = output.got[i] / x.value;
      const double weight = std::pow(x.value / deviation(x, output.format), 2);
      if (!std::isfinite(ratio) || !std::isfinite(weight)) return;
      total += ratio * weight;
      weights += weight;
      lines.insert(output.line_of(i));
    };
    const bool gross = std::ranges::any_of(output.wrong, [&](int64_t i) {
      const Tracked& x = output.right.data[i];
      return std::abs(output.got[i] / x.value - 1) > 0.05 && std::abs(x.value) > 40 * allowance(x);
    });
    if (gross) std::ranges::for_each(output.wrong, add);
    for (int64_t i = 0; !gross && i < output.size(); ++i) add(i);
    if (total == 0) return;
    value = total / weights;
    error = std::abs(value) * (1 / std::sqrt(weights) + 2 * reference::kUnitRoundoff);
  }

  Tracked times(const Tracked& x) const {
    if (value == 1 || !std::isfinite(x.value)) return x;
    const double slack = error * std::abs(x.value);
    return {value * x.value, std::abs(value) * x.radius + 4 * slack,
            value * value * x.variance + slack * slack};
  }
};

// If the terms of each sum are equal, any that are dropped or repeated look like a factor too.
bool has_constant_lines(const Analysis& analysis) {
  const Names floating = analysis.floating_arguments();
  if (floating.empty()) return false;
  const HostTensor& first = analysis.worst.inputs.tensors.at(floating[0]);
  const bool is_one_scale = first.size() == 1 && analysis.op.argument(floating[0]).is_weight;
  return !is_one_scale && count_distinct(first.values()) == 1;
}

bool all_zero(const Tensors& outputs) {
  return std::ranges::all_of(outputs, [](const HostTensor& output) {
    return std::ranges::count(output.values(), 0) == output.size();
  });
}

// Whether each wrong element is the right value of the element that `source` gives for it.
bool is_moved(const Output& output, const std::function<int64_t(int64_t)>& source) {
  const auto fits = [&](int64_t i) {
    return agrees(output.got[i], output.right.data[source(i)], output.format);
  };
  if (!std::ranges::all_of(output.wrong, fits)) return false;
  Array moved = output.right;
  for (const int64_t i : output.wrong) moved.data[i] = output.right.data[source(i)];
  return predicts({output}, {moved});
}

// Finds for each slice along an axis that has a wrong element the slice whose values it holds.
std::optional<std::string> permutation(const Output& output, int64_t size, int64_t stride) {
  constexpr int64_t kMostComparisons = 20'000'000;
  std::map<int64_t, Indices> wrong_in;
  for (const int64_t i : output.wrong) wrong_in[i / stride % size].push_back(i);
  if (std::ssize(wrong_in) * size > kMostComparisons) return std::nullopt;
  std::map<int64_t, int64_t> source;
  for (const auto& [position, wrong] : wrong_in) {
    // With few elements to a slice, one of many slices matches by chance.
    if (wrong.size() < kFewestLines) return std::nullopt;
    const auto holds = [&](int64_t other) {
      return std::ranges::all_of(wrong, [&](int64_t i) {
        return agrees(output.got[i], output.right.data[i + (other - position) * stride],
                      output.format);
      });
    };
    int64_t other = 0;
    while (other < size && !holds(other)) ++other;
    if (other == size) return std::nullopt;
    source[position] = other;
  }
  const auto from = [&](int64_t i) {
    return i + (source[i / stride % size] - i / stride % size) * stride;
  };
  if (!is_moved(output, from)) return std::nullopt;
  return fmt::format("{} of {} hold the values of another, as {} does those of {}", source.size(),
                     size, source.begin()->first, source.begin()->second);
}

std::optional<std::string> misplacement(const Output& output) {
  const Shape& shape = output.right.shape;
  const int64_t size = output.size();
  for (const int64_t shift : {-1, 1}) {
    if (is_moved(output, [&](int64_t i) { return (i + shift + size) % size; }))
      return "they are shifted by one element";
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = reference::element_count(std::span(shape).subspan(axis + 1));
    if (const auto words = permutation(output, shape[axis], stride))
      return fmt::format("along axis {}, {}", axis, *words);
    if (axis == 0) continue;
    const int64_t outer = shape[axis - 1];
    const int64_t inner = shape[axis];
    if (const auto words = permutation(output, outer * inner, stride))
      return fmt::format("along axes {} and {} together, {}", axis - 1, axis, *words);
    for (const auto& [rows, columns] : {std::pair(outer, inner), std::pair(inner, outer)}) {
      const auto transposed = [&](int64_t i) {
        const int64_t at = i / stride % (rows * columns);
        return i + (at % rows * columns + at / rows - at) * stride;
      };
      if (is_moved(output, transposed))
        return fmt::format("axes {} and {} are stored transposed", axis - 1, axis);
    }
  }
  return std::nullopt;
}

}  // namespace

Hypotheses scale_hypotheses(Analysis& analysis) {
  std::vector<Factor> factors;
  Names words;
  size_t most_lines = 0;
  // Roundings that lean one way make factors this near 1, so those must hold to the last bit.
  bool is_slight = true;
  for (size_t n = 0; n < analysis.outputs.size(); ++n) {
    const Output& output = analysis.sample.outputs[n];
    const bool is_likely = is_floating(analysis.evidence.oracle.dtype(n)) &&
                           (analysis.is_diffuse() || !output.wrong.empty());
    const Factor& factor = factors.emplace_back(is_likely ? Factor(output) : Factor());
    if (factor.value == 1) continue;
    most_lines = std::max(most_lines, factor.lines.size());
    is_slight &= std::abs(factor.value - 1) < 1.5 * analysis.contract.working.ulp(1);
    const std::string values =
        analysis.outputs.size() == 1 ? "wrong values" : "values of " + analysis.op.outputs[n].name;
    words.push_back(fmt::format("the {} are {:.{}g} times the right ones", values, factor.value,
                                std::abs(factor.value - 1) < 0.001 ? 7 : 4));
  }
  if (words.empty()) return {};
  Variant scaled{.formula = [=, &oracle = analysis.evidence.oracle](const Operands& in) {
    Arrays results = oracle.op().reference(in);
    for (size_t n = 0; n < results.size(); ++n) {
      const bool may_round_first = !is_slight && !results[n].evaluator->witness();
      for (Tracked& x : results[n].data)
        x = factors[n].times(may_round_first ? with_rounding(x, oracle.format(n)) : x);
    }
    return results;
  }};
  if (is_slight) scaled.contract = analysis.strict_contract();
  if (most_lines >= kFewestLines && !has_constant_lines(analysis))
    return {{{"scale", join(words, "; ")}, scaled, true}};
  return {
      {{"unknown", "none was found; " + join(words, "; ") + ", but these inputs cannot show why"},
       scaled}};
}

// Zeros come from many faults, so they are blamed on the kernel only if plain inputs give them too.
Explanation test_zeros(Analysis& analysis) {
  // A kernel that drops its last partial tile computes nothing for smaller inputs.
  constexpr int64_t kUsualTile = 64;
  const Names floating = analysis.floating_arguments();
  const Tensors& seen = analysis.evidence.seen.outputs;
  if (floating.empty() || !all_zero(seen) || seen[0].size() < 8 * kUsualTile) return std::nullopt;
  const Shape& shape = analysis.inputs.tensors.at(floating[0]).shape;
  if (shape.empty() || shape.back() < kUsualTile) return std::nullopt;

  Inputs plain = analysis.inputs;
  for (const std::string& name : floating) {
    HostTensor& tensor = plain.tensors.at(name);
    tensor = HostTensor::generate(tensor.dtype, tensor.shape, [](int64_t i, int64_t k) {
      return 0.125 + (i * 5 + k * 3 + i * k) % 7 / 16.0;
    });
  }
  const std::optional<Tensors> got = analysis.call(plain, "contiguous");
  if (!got || !all_zero(*got)) return std::nullopt;
  return Cause{"scale", "the result is all zeros, for other inputs too"};
}

Explanation test_misplaced(Analysis& analysis) {
  std::optional<std::string> words;
  for (const Output& output : analysis.outputs) {
    if (output.wrong.empty()) continue;
    words = misplacement(output);
    if (!words) return std::nullopt;
  }
  if (!words) return std::nullopt;
  return Cause{"misplaced", "right values are in the wrong places: " + *words};
}

}  // namespace guardbit::harness::causes
