#include "harness/verdict/headroom.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "reports/terminal.h"

namespace guardbit::reports {
namespace {

using reference::Intermediate;

Intermediate measure(const std::string& name, const harness::Shape& shape,
                     const std::vector<double>& values) {
  Intermediate sizes{name, std::vector<double>(shape.empty() ? 1 : std::max<int64_t>(shape[0], 1))};
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i]) || values[i] == 0) continue;
    double& largest = sizes.largest[i / (values.size() / sizes.largest.size())];
    largest = std::max(largest, std::abs(values[i]));
    sizes.smallest = std::min(sizes.smallest, std::abs(values[i]));
  }
  return sizes;
}

std::string headroom(const Intermediate& value, const reference::Format& format,
                     const std::string& noun) {
  const double largest = std::ranges::max(value.largest);
  const auto rows = [&](const auto& affected) {
    return std::format("{} of {}", std::ranges::count_if(value.largest, affected),
                       harness::counted(std::ssize(value.largest), noun));
  };
  const auto overflows = [&](double size) { return std::isinf(format.round(size)); };
  const auto subnormal = [&](double size) { return size > 0 && size < format.min_normal(); };
  if (overflows(largest)) return "OVERFLOWS in " + rows(overflows);
  if (std::ranges::any_of(value.largest, subnormal)) return "subnormal in " + rows(subnormal);
  return largest == 0 ? "all zero" : std::format("{:.2g}x to spare", format.max() / largest);
}

}  // namespace

std::string describe_headroom(const harness::Inputs& inputs, const harness::Oracle& oracle) {
  const harness::Op& op = oracle.op();
  std::string text;
  const auto add_row = [&](const auto&... cells) {
    text += std::format("{:24} {:>9} {:>9}  {:32} {}\n", cells...);
  };
  const auto add = [&](const Intermediate& value, bool by_row) {
    const std::string noun = by_row ? op.row_noun : "slice";
    add_row(value.name, std::isinf(value.smallest) ? "0" : std::format("{:.2g}", value.smallest),
            std::format("{:.3g}", std::ranges::max(value.largest)),
            headroom(value, reference::kFloat16, noun),
            headroom(value, reference::kBFloat16, noun));
  };

  add_row("", "smallest", "largest", "in float16", "in bfloat16");
  for (const harness::Argument& argument : op.arguments) {
    const auto found = inputs.tensors.find(argument.name);
    if (found == inputs.tensors.end() || argument.kind > harness::Kind::kAnyFloat) continue;
    add(measure("input " + argument.name, found->second.shape, found->second.values()),
        argument.per_row);
  }
  const auto rows = static_cast<size_t>(oracle.outputs()[0].dim(0));
  for (const Intermediate& value : oracle.intermediates()) add(value, value.largest.size() == rows);
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const reference::Array& output = oracle.outputs()[i];
    std::vector<double> values(output.size());
    std::ranges::transform(output.data, values.begin(), &reference::Tracked::value);
    if (is_floating(oracle.dtype(i)))
      add(measure("output " + op.outputs[i].name, output.shape, values), i == 0);
  }
  return printable(text);
}

}  // namespace guardbit::reports
