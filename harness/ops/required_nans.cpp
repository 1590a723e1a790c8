#include <algorithm>
#include <array>
#include <cmath>

#include "harness/ops/op.h"

namespace guardbit::harness {

std::vector<reference::Indices> find_required_nans(const Op& op, const Inputs& inputs,
                                                   const Json& options) {
  const auto results_with = [&](double in_place_of_nan) {
    Inputs changed = inputs;
    for (auto& [name, tensor] : changed.tensors) {
      if (!is_floating(tensor.dtype)) continue;
      tensor =
          tensor.map(tensor.dtype, [&](double x) { return std::isnan(x) ? in_place_of_nan : x; });
    }
    reference::Evaluator evaluator({}, reference::Witness(2));
    return op.reference(Operands(op, changed, options, evaluator));
  };
  const std::vector<reference::Array> results = results_with(NAN);
  const std::array trials{results_with(0.75), results_with(-320), results_with(448)};
  std::vector<reference::Indices> required(results.size());
  for (size_t n = 0; n < results.size(); ++n) {
    if (!is_floating(op.outputs[n].dtype.value_or(DType::kFloat32))) continue;
    for (int64_t i = 0; i < results[n].size(); ++i) {
      const auto differs = [&](const std::vector<reference::Array>& trial) {
        // A result's shape may follow from the values.
        return trial[n].shape == results[n].shape && trials[0][n].shape == results[n].shape &&
               std::abs(trial[n].data[i].value - trials[0][n].data[i].value) > 0;
      };
      if (std::isnan(results[n].data[i].value) && std::ranges::any_of(trials, differs))
        required[n].push_back(i);
    }
  }
  return required;
}

}  // namespace guardbit::harness
