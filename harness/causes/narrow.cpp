// Too few bits: in the operands, at one of the op's rounding points, or in a running sum.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/causes/families.h"
#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

using reference::kBFloat16;
using reference::kFloat16;
using reference::kFloat32;
using reference::Witness;

// Witness 0 takes every rounding that the contract allows, and witness 2 none.
constexpr std::array kAllOrNone{2, 0};

// The median error as a share of the values' size.
double relative_error(const Outputs& outputs) {
  std::vector<double> shares;
  for (const Output& output : outputs) {
    for (int64_t i = 0; i < output.size(); ++i) {
      const double share = std::abs(output.got[i] / output.right.data[i].value - 1);
      if (std::isfinite(share)) shares.push_back(share);
    }
  }
  if (shares.empty()) return 0;
  std::ranges::nth_element(shares, shares.begin() + std::ssize(shares) / 2);
  return shares[shares.size() / 2];
}

struct Cut {
  Format format;
  bool truncates = false;

  double operator()(double x) const {
    if (!std::isfinite(x)) return x;
    return truncates ? std::trunc(x / format.ulp(x)) * format.ulp(x) : format.round(x);
  }
};

Cause operand_cause(const Analysis& analysis, const Names& names, const Cut& cut) {
  Names quoted;
  for (const std::string& name : names) quoted.push_back('"' + name + '"');
  const std::string subject = join(quoted, " and ") + (names.size() == 1 ? " is" : " are");
  const Format& given = format_of(analysis.inputs.tensors.at(names[0]).dtype);
  // Where that many bits are all that the operand has, or may keep, only its range can be at fault.
  const bool enough =
      cut.format.precision >= std::min(given.precision, analysis.contract.working.precision);
  if (enough && !cut.truncates && cut.format == kFloat16 && !analysis.evidence.oracle.is_exact())
    return {"underflow", subject + " held in float16, which loses values below 6.1e-05"};
  return {
      enough && cut.truncates ? "truncation" : "narrow operand",
      fmt::format("{} {} to {}, so only {} bits survive", subject,
                  cut.truncates ? "truncated" : "rounded", cut.format.name, cut.format.precision),
      cut.format == reference::kTensorFloat32 ? Names{kTf32} : Names()};
}

void add_operands(const Analysis& analysis, Hypotheses& hypotheses) {
  const Names floating = analysis.floating_arguments();
  const double error = relative_error(analysis.sample.outputs);
  const auto add = [&](const Cause& cause, const Names& names,
                       const std::function<double(double)>& change) {
    const auto alter = [=](Inputs& inputs) {
      for (const std::string& name : names) change_values(inputs.tensors.at(name), change);
    };
    for (const int witness : kAllOrNone) {
      if (witness == 2 || (analysis.contract.working != kFloat32 &&
                           !analysis.evidence.oracle.intermediates().empty()))
        hypotheses.push_back({cause, {.alter = alter, .witness = witness}});
    }
  };
  for (const Cut& cut : std::vector<Cut>{{reference::kTensorFloat32},
                                         {reference::kTensorFloat32, true},
                                         {kFloat16},
                                         {kBFloat16},
                                         {kBFloat16, true},
                                         {reference::kFloat8E4M3},
                                         {reference::kFloat8E5M2}}) {
    if (cut.format.precision < 8 && error < 0x1p-8) continue;
    Names matrices;
    for (const std::string& name : floating) {
      const HostTensor& tensor = analysis.sample.inputs.tensors.at(name);
      const Format& given = format_of(tensor.dtype);
      if (given == cut.format ||
          (given.precision <= cut.format.precision && cut.format != kFloat16))
        continue;
      add(operand_cause(analysis, {name}, cut), {name}, cut);
      if (tensor.shape.size() > 1) matrices.push_back(name);
    }
    if (matrices.size() > 1) add(operand_cause(analysis, matrices, cut), matrices, cut);
    if (matrices.size() > 2) {
      matrices.resize(2);
      add(operand_cause(analysis, matrices, cut), matrices, cut);
    }
  }
  if (!floating.empty() && analysis.inputs.tensors.at(floating[0]).dtype == DType::kFloat16) {
    add({"underflow", "inputs below 6.1e-05, which are subnormal in float16, are read as 0"},
        floating, [](double x) { return std::abs(x) < kFloat16.min_normal() ? 0 : x; });
  }
  if (analysis.contract.working != kFloat32 || analysis.contract.tf32 ||
      !analysis.has_point(reference::kProducts))
    return;
  // Witnesses cut the operands of every product to tf32, intermediates too; the even ones truncate.
  reference::Contract tf32{.tf32 = true};
  for (const int witness : {0, 1}) {
    hypotheses.push_back({{"narrow operand",
                           fmt::format("the operands of products are {} to tf32, so "
                                       "only 11 bits survive",
                                       witness == 0 ? "truncated" : "rounded"),
                           {kTf32}},
                          {.contract = tf32, .witness = witness}});
  }
}

// For a point, a witness that takes every other rounding too, and those that take fewer.
void add_point(const Analysis& analysis, const Names& points, const Format& format,
               Hypotheses& hypotheses) {
  reference::Contract looser = analysis.contract;
  looser.working = format;
  looser.rounding_points.insert(looser.rounding_points.end(), points.begin(), points.end());
  const Cause cause{
      "narrow intermediate",
      fmt::format("\"{}\" {} rounded to {}, so only {} bits survive", join(points, "\" and \""),
                  points.size() == 1 ? "is" : "are", format.name, format.precision),
      points};
  std::set<std::vector<bool>> choices;
  for (const int number : {0, 3, 4, 5}) {
    const Witness witness(number);
    std::vector<bool> takes;
    for (const reference::Intermediate& step : analysis.evidence.oracle.intermediates()) {
      if (!analysis.has_point(step.name)) takes.push_back(witness.takes(step.name));
    }
    if (std::ranges::all_of(points, [&](const auto& point) { return witness.takes(point); }) &&
        choices.insert(takes).second)
      hypotheses.push_back({cause, {.contract = looser, .witness = number}});
  }
}

// How many of the last three bits are 0, in the results whose terms nearly cancel. A sum that was
// held in 16 bits while it was large keeps that coarse grid when it becomes small.
struct TrailingZeros {
  // Of three bits that are random.
  static constexpr double kMean = 0.875;
  static constexpr double kDeviation = 1.06;

  double mean = 0;
  int64_t values = 0;

  TrailingZeros(const Output& output, const std::vector<double>& results) {
    std::vector<double> small;
    const int64_t width = output.right.dim(-1);
    for (int64_t line = 0; line < output.right.lines(); ++line) {
      double squares = 0;
      for (const Tracked& x : output.right.line(line)) squares += x.value * x.value;
      for (int64_t i = line * width; i < (line + 1) * width; ++i) {
        const double x = results[i];
        if (x == 0 || !(std::abs(x) < std::sqrt(squares / width) / 8)) continue;
        small.push_back(output.right.data[i].value);
        mean += std::countr_zero(static_cast<uint64_t>(std::abs(x) / output.format.ulp(x)) | 8);
      }
    }
    mean /= std::ssize(small);
    values = count_distinct(small);
  }

  bool exceeds(const TrailingZeros& sound) const {
    constexpr double kStandardErrors = 5;
    return sound.mean < 1.5 &&
           mean - std::max(sound.mean, kMean) > kStandardErrors * kDeviation / std::sqrt(values);
  }
};

double rms_deviations(const Output& output, const Array& tracked) {
  double total = 0;
  for (int64_t i = 0; i < output.size(); ++i) {
    const Tracked& x = tracked.data[i];
    if (std::isfinite(x.value))
      total += std::pow((output.got[i] - x.value) / deviation(x, output.format), 2);
  }
  return std::sqrt(total / output.size());
}

}  // namespace

Hypotheses narrow_hypotheses(Analysis& analysis) {
  Hypotheses hypotheses;
  add_operands(analysis, hypotheses);
  const Format& working = analysis.contract.working;
  Names points;
  for (const std::string& point : analysis.op.rounding_points) {
    if (point != reference::kPartialSums && !analysis.contract.allows(point))
      points.push_back(point);
  }
  if (working.precision >= kFloat32.precision) return hypotheses;
  for (const std::string& point : points) add_point(analysis, {point}, working, hypotheses);
  // A kernel that is written in the working dtype throughout rounds at several.
  std::erase(points, reference::kProducts);
  if (points.size() > 1) add_point(analysis, points, working, hypotheses);
  return hypotheses;
}

Explanation test_accumulator(Analysis& analysis) {
  if (!analysis.has_point(reference::kProducts) || analysis.failed("range")) return std::nullopt;
  const Inputs& inputs = analysis.sample.inputs;
  // Other roundings can leave the same sign, as one before a bias does.
  reference::Contract elsewhere = analysis.contract;
  elsewhere.rounding_points = analysis.op.rounding_points;
  std::erase(elsewhere.rounding_points, reference::kPartialSums);
  std::erase(elsewhere.rounding_points, reference::kProducts);
  const std::optional<Arrays> sound =
      analysis.predict(inputs, {.contract = elsewhere, .witness = 0});
  for (size_t n = 0; sound && n < sound->size(); ++n) {
    const Output& output = analysis.sample.outputs[n];
    std::vector<double> sound_values;
    for (const Tracked& x : (*sound)[n].data) sound_values.push_back(output.format.round(x.value));
    const TrailingZeros zeros(output, output.got);
    // In float32, a 16-bit sum leaves all three of them 0.
    if (!zeros.exceeds({output, sound_values}) || (output.format == kFloat32 && zeros.mean < 2.75))
      continue;
    for (const Format& narrow : {kFloat16, kBFloat16}) {
      reference::Contract looser = analysis.contract;
      looser.narrow_accumulator = narrow;
      const std::optional<Arrays> allowed = analysis.predict(inputs, {.contract = looser});
      if (!allowed || !(rms_deviations(output, (*allowed)[n]) <= 2)) continue;
      return Cause{
          "narrow accumulator",
          fmt::format("sums or partial sums are held in 16 bits: results that nearly "
                      "cancel lie on the coarse grid of larger ones, and about {:.0f} bits "
                      "survive",
                      -std::log2(std::max(relative_error(analysis.sample.outputs), 0x1p-12)))};
    }
  }
  return std::nullopt;
}

}  // namespace guardbit::harness::causes
