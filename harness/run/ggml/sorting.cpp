#include "harness/run/ggml/sorting.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/ops/ggml/types.h"

namespace guardbit::harness {
namespace {

std::vector<double> line_of(const ggml::SeenNode& node, int source, int64_t line) {
  const ggml::Tensor& tensor = source == ggml::SeenNode::kResult ? node.result : node.sources.at(0);
  const GgmlType* const type = find_ggml_type(tensor.type);
  if (type == nullptr) throw UsageError("guardbit cannot decode the type " + tensor.type);
  return HostTensor{type->dtype, {tensor.sizes[0]}, node.read(source, {line})}.values();
}

}  // namespace

bool is_sort(const ggml::SeenNode& node) { return node.op == "ARGSORT" || node.op == "TOP_K"; }

std::optional<std::string> fault_of_sort(const ggml::SeenNode& node) {
  const bool is_ordered = node.settings.contains("descending");
  const bool is_ascending = is_ordered && node.settings.at("descending") == 0;
  const ggml::Axes& sizes = node.result.sizes;
  for (int64_t line = 0; line < sizes[1] * sizes[2] * sizes[3]; ++line) {
    std::vector<double> values = line_of(node, 0, line);
    if (std::ranges::any_of(values, [](double x) { return std::isnan(x); }))
      throw UsageError("its inputs are not finite");
    std::set<double> seen;
    std::vector<double> chosen;
    for (const double index : line_of(node, ggml::SeenNode::kResult, line)) {
      if (index < 0 || index >= std::ssize(values) || !seen.insert(index).second)
        return fmt::format("in row {}, the index {} is repeated or out of range", line, index);
      chosen.push_back(values[static_cast<size_t>(index)]);
    }
    std::ranges::sort(values, std::greater());
    if (is_ascending) std::ranges::reverse(values);
    if (!is_ordered) std::ranges::sort(chosen, std::greater());
    if (const auto [got, right] = std::ranges::mismatch(chosen, values); got != chosen.end()) {
      return fmt::format("in row {}, it chose {:.9g} where {:.9g} belongs", line, *got, *right);
    }
  }
  return std::nullopt;
}

}  // namespace guardbit::harness
