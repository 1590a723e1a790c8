#include "harness/causes/analysis.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness::causes {
namespace {

// In the units of Evaluator::work.
constexpr int64_t kBudget = 3'000'000'000;
constexpr int64_t kFewestRows = 6;
constexpr int64_t kMostRows = 32;
constexpr int64_t kSampleElements = 4096;

void mark_wrong(Output& output, bool statistical) {
  for (int64_t i = 0; i < output.size(); ++i) {
    Tracked x = output.right.data[i];
    // Where sound kernels stray past the usual deviations too, only the worst case counts.
    if (!statistical && std::isfinite(output.got[i])) x.variance = reference::kInfinity;
    const auto open = output.right.open_choices.find(i);
    const bool right = open == output.right.open_choices.end()
                           ? agrees(output.got[i], x, output.format)
                           : std::ranges::count(open->second, output.got[i]) > 0;
    if (!right) output.wrong.push_back(i);
  }
}

// Rows with a wrong element if there are any, and otherwise all, with the worst first.
Indices suspicious_rows(const Outputs& outputs, bool diffuse) {
  std::map<int64_t, double> badness;
  for (const Output& output : outputs) {
    const auto add = [&](int64_t i) {
      const Tracked& x = output.right.data[i];
      const double z = std::abs(output.got[i] - x.value) / deviation(x, output.format);
      badness[output.row_of(i)] += std::isfinite(z) ? std::log1p(z * z) : 1;
    };
    for (int64_t i = 0; diffuse && i < output.size(); ++i) add(i);
    std::ranges::for_each(output.wrong, add);
  }
  Indices rows;
  for (const auto& [row, amount] : badness) rows.push_back(row);
  std::ranges::rotate(
      rows, std::ranges::max_element(rows, {}, [&](int64_t row) { return badness[row]; }));
  return rows;
}

}  // namespace

double allowance(const Tracked& x) { return std::min(x.radius, kMaxZ * std::sqrt(x.variance)); }

bool agrees(double got, const Tracked& x, const Format& format) {
  if (!format.has_infinity && std::isinf(format.round(x.value)))
    return std::isnan(got) || got == std::copysign(format.max(), x.value);
  if (std::isnan(x.value)) return std::isnan(got);
  if (std::isinf(x.value)) return got == x.value;
  return Interval(x, allowance(x), format).contains(got);
}

Analysis::Analysis(const Evidence& facts)
    : evidence(facts),
      op(facts.oracle.op()),
      inputs(facts.inputs),
      contract(facts.oracle.contract()),
      outputs(compare(facts.seen.outputs, facts.oracle.outputs())) {
  if (op.row_count(inputs) == 0) {
    sample = {inputs, {}, Outputs(outputs)};
    worst = {inputs, {}, Outputs(outputs)};
    return;
  }
  const Indices rows = suspicious_rows(outputs, is_diffuse());
  const int64_t width = outputs[0].size() / op.row_count(inputs);
  const int64_t count = std::min<int64_t>(
      std::clamp(kSampleElements / width, kFewestRows, kMostRows), std::ssize(rows));
  Indices spread;
  for (int64_t i = 0; i < count; ++i) spread.push_back(rows[i * std::ssize(rows) / count]);
  sample = sample_of(spread);
  worst = sample_of({rows.at(0)});
}

Sample Analysis::sample_of(const Indices& rows) const {
  Sample part{take_rows(op, inputs, rows), {}, {}};
  Tensors got;
  for (size_t i = 0; i < outputs.size(); ++i) {
    part.right.push_back(take(outputs[i].right, rows));
    got.push_back(take_rows(evidence.seen.outputs[i], rows));
  }
  part.outputs = compare(got, part.right);
  return part;
}

Outputs Analysis::compare(const Tensors& got, const Arrays& right) const {
  Outputs compared;
  for (size_t i = 0; i < got.size(); ++i) {
    compared.push_back({right[i], evidence.oracle.format(i), got[i].values()});
    mark_wrong(compared.back(), failed("noise"));
  }
  return compared;
}

bool Analysis::failed(std::string_view check) const {
  return std::ranges::count(evidence.findings, check, &Finding::check) > 0;
}

bool Analysis::has_point(std::string_view rounding_point) const {
  return std::ranges::count(op.rounding_points, rounding_point) > 0;
}

bool Analysis::is_diffuse() const {
  return std::ranges::all_of(outputs, [](const Output& output) { return output.wrong.empty(); });
}

bool Analysis::all_wrong(const std::function<bool(const Output&, int64_t)>& condition) const {
  for (const Output& output : outputs) {
    for (const int64_t i : output.wrong) {
      if (!condition(output, i)) return false;
    }
  }
  return !is_diffuse();
}

Names Analysis::floating_arguments() const {
  Names names;
  for (const Argument& argument : op.arguments) {
    if (argument.kind <= Kind::kAnyFloat && inputs.tensors.contains(argument.name) &&
        (argument.name != op.outputs[0].written || op.outputs[0].is_write_inferred))
      names.push_back(argument.name);
  }
  return names;
}

reference::Contract Analysis::strict_contract() const {
  const bool products = has_point(reference::kProducts) && contract.working != reference::kFloat32;
  return {.working = reference::kFloat64,
          .tensor_core = products ? contract.tensor_core : std::nullopt};
}

std::optional<Arrays> Analysis::predict(const Inputs& these, const Variant& variant) {
  if (is_out_of_budget()) return std::nullopt;
  reference::Evaluator evaluator(
      variant.contract.value_or(contract),
      variant.witness ? std::optional(reference::Witness(*variant.witness)) : std::nullopt);
  std::optional<Arrays> results;
  try {
    std::optional<Inputs> altered;
    if (variant.alter) variant.alter(altered.emplace(these));
    const Operands operands(op, altered ? *altered : these,
                            variant.options ? *variant.options : evidence.options, evaluator);
    results = variant.formula ? variant.formula(operands) : op.reference(operands);
    for (Array& result : *results) result.evaluator = nullptr;
  } catch (const std::exception&) {
    results.reset();  // The reference refuses such a call.
  }
  work_ += evaluator.work;
  return results;
}

bool Analysis::is_out_of_budget() const { return work_ > kBudget; }

std::optional<Tensors> Analysis::call(const Inputs& these, const std::string& layout) const {
  if (!evidence.call_again) return std::nullopt;
  Observation seen = evidence.call_again(these, layout);
  if (!comparable(seen, evidence.oracle)) return std::nullopt;
  return std::move(seen.outputs);
}

void change_values(HostTensor& tensor, const std::function<double(double)>& change) {
  tensor = tensor.map(tensor.dtype, change);
}

int64_t count_distinct(std::vector<double> values) {
  std::erase_if(values, [](double x) { return !std::isfinite(x); });
  std::ranges::sort(values);
  return std::unique(values.begin(), values.end()) - values.begin();
}

}  // namespace guardbit::harness::causes
